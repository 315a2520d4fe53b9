import pytest

from sctnode.imaging.structure_rules import StructureRule, action_for

FOLLOWING = (
    *(
        "Parotid_L",
        "OpticNrv_R",
        "Opt_Nerve_L",
        "OptChiasm",
        "Zygoma",
        "Zunge",
        "Faringe",
        "Lungs-GTV",
        "GTVp",
        "CTV_5400",
    ),
    *("SpinalCord", "Bowel_sm_planCT", "LN_Neck_II", "Rückenmark", "Vertebra T12", "膀胱"),
)
STAYING = (
    *("PTV_7000", "ptv56", "Bladder-PTV", "ITV", "SpinalCord_PRV05", "Cord+5", "Cord 3mm", "zRing", "Ring2", "z_post"),
    *("_aux", "Parotid_L_opt", "OptBladder", "CouchSurface", "Dose 95[%]", "NS_Avoidance", "Bolus"),
)


@pytest.mark.parametrize("kind", ["", "ORGAN"])
def test_the_name_tells_where_the_type_does_not(kind):
    assert [name for name in FOLLOWING if action_for(kind, name, True) != "deform"] == []
    assert [name for name in STAYING if action_for(kind, name, True) != "rigid"] == []


@pytest.mark.parametrize(
    ("kind", "name", "action"),
    [
        ("PTV", "Boost", "rigid"),
        ("SUPPORT", "Rail", "rigid"),
        ("CTV", "CTV high dose", "deform"),
        ("CTV", "PTV_60", "rigid"),
        ("AVOIDANCE", "Parotid_R", "deform"),
        ("AVOIDANCE", "Posterior", "rigid"),
        ("CONTROL", "Rectum", "rigid"),
        ("CONTROL", "CBCT_FOV", "omit"),
        ("CONTROL", "DOUBTFUL Rectum", "omit"),
    ],
)
def test_defaults_by_type(kind, name, action):
    assert action_for(kind, name, True) == action


def test_a_sites_first_fitting_rule_comes_before_the_defaults():
    rules = StructureRule("omit", name="z*[1]"), StructureRule("deform", "ptv", "*eval"), StructureRule("rigid", "CTV")
    asked = ("", "Z ring[1]"), ("", "z1"), ("PTV", "PTV_Eval"), ("PTV", "PTV"), ("", "PTV_Eval"), ("CTV", "CTV")
    assert [action_for(*each, True, rules) for each in asked] == ["omit", "rigid", "deform", "rigid", "rigid", "rigid"]


def test_a_point_stays_unless_a_rule_moves_it():
    assert action_for("MARKER", "Seed", False) == "rigid"
    assert action_for("MARKER", "Seed", False, [StructureRule("deform", "MARKER")]) == "deform"
