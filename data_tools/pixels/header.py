"""What a file says of an image without its pixels being decoded."""

from dataclasses import dataclass

DETAILS = "/"  # between the parts of an identity


@dataclass(frozen=True, slots=True)
class Header:
    """Text is empty, and a number None, where the file does not say."""

    index: int | None = None  # of a frame within a volume
    patient: str = ""  # PatientID as written, which may be an anonymiser's placeholder
    identity: str = ""  # digests of name, birth date, sex and the ID's issuer, which tell apart two people of one ID
    study: str = ""
    series: str = ""
    acquisition: str = ""  # equal for the slices of one pass through the patient
    plane: str = ""  # axial, coronal or sagittal
    position: float | None = None  # along the plane's axis: towards the head, the front or the right
    instance: int | None = None  # the slice's number in its series
    scout: bool = False  # a localiser or a dose report
    turn: str = ""  # see geometry.Turn
