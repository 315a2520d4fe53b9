"""How a CT or CBCT was acquired and reconstructed, as far as that decides its values."""

from dataclasses import dataclass


@dataclass(frozen=True, order=True)
class ImagingProtocol:
    """What a scan does not state is empty, and equals only what another does not state. Holds no patient data."""

    scanner_model: str = ""  # ManufacturerModelName
    kv: str = ""  # KVP, without needless decimals
    filter: str = ""  # FilterType, in which a TrueBeam names its foil and bow-tie filter
    reconstruction: str = ""  # ConvolutionKernel, and ScanOptions, in which Varian says SHARP or SMOOTH

    def __str__(self) -> str:
        parts = self.scanner_model, self.kv and f"{self.kv} kV", self.filter, self.reconstruction
        return " / ".join(filter(None, parts)) or "not stated"
