"""The regions of the body that a model's card and a commissioning name."""

HEAD, THORAX, ABDOMEN, PELVIS, LIMB, PHANTOM = "head and neck", "thorax", "abdomen", "pelvis", "limb", "phantom"
REGIONS = (HEAD, THORAX, ABDOMEN, PELVIS, LIMB, PHANTOM)
