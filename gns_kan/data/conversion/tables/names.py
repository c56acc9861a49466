"""The names that solvers give their columns."""

import re

from gns_kan.data.headings import plain_name


def _coordinate(axis: str, number: int) -> list[str]:
    """Such as coord_x of CB-Geo MPM, Pos.x of DualSPHysics and Points:0 of ParaView."""
    return [
        axis,
        rf"(coord|coordinates?|pos|positions?|points?|particle_?position)[_.:]?({axis}|{number})",
        rf"{axis}[_.-]?(coord|coordinate|pos|position)",
        rf"{axis}u",  # LAMMPS, unwrapped
    ]


KNOWN_NAMES = {axis: _coordinate(axis, number) for number, axis in enumerate("xyz")} | {
    "id": [
        "idp"  # DualSPHysics
        "|material_point_id"  # Anura3D
        "|kratos_element_id"
        r"|(particle|atom|point|orig|original|global)?_?(ids?|identifier)"  # OpenFOAM has origId
    ],
    "type": [
        r"(particle|atom)?_?types?|type_?id",
        r"(mp_)?material_?id"  # Anura3D, CB-Geo MPM, Kratos, Yade
        "|speciestype"  # MercuryDPM
        "|particle_phase_id",  # MFiX
        "species|element|typelabel",  # LAMMPS
    ],
    "mass": [r"mass(es)?", r"(particle|mp)_?mass|mass_solid"],  # Kratos, Anura3D
    "radius": [r"((particle|grain)_?)?radi(us|i)"],  # Yade has radii
    "diameter": [r"((particle|grain)_?)?diameters?"],
    "density": [r"((particle|grain|mp)_?)?density|rho"],
    "time": ["time", "t"],
    "step": [r"frame|step|time_?step"],
}
"""For each role, patterns of headings as `plain_name` writes them. An earlier pattern wins over a later one."""

ROLES = tuple(KNOWN_NAMES)
CLOCKS = "step", "time"
GRAIN_ROLES = "radius", "diameter", "density"


def known_headings(role: str, headings: list[str]) -> list[str]:
    """Those of the `headings` that are the likeliest name for the `role`."""
    for pattern in KNOWN_NAMES[role]:
        if found := [heading for heading in headings if re.fullmatch(pattern, plain_name(heading))]:
            return found
    return []


def is_like_an_id(heading: str) -> bool:
    return bool(re.fullmatch(r".*(ids?|identifier)|idp", plain_name(heading)))
