"""What an import must know of Hetzner without asking it. `preview` checks the result against the API."""

_ZONES = {
    **dict.fromkeys(["fsn1", "nbg1", "hel1"], "eu-central"),
    **{"ash": "us-east", "hil": "us-west", "sin": "ap-southeast"},
}
# The cores, the GiB of memory and the GiB of disk of each type that can no longer be ordered.
_RETIRED = {
    **{
        "cx11": (1, 2, 20),
        "cx21": (2, 4, 40),
        "cx31": (2, 8, 80),
        "cx41": (4, 16, 160),
        "cx51": (8, 32, 240),
    },
    **{"cx22": (2, 4, 40), "cx32": (4, 8, 80), "cx42": (8, 16, 160), "cx52": (16, 32, 320)},
    **{"cpx11": (2, 2, 40), "cpx21": (3, 4, 80), "cpx31": (4, 8, 160), "cpx41": (8, 16, 240)},
    "cpx51": (16, 32, 360),
}
_STILL_HAVE_FIRST_CPX = ("ash", "hil")
# The most ports and targets of each type of load balancer, from the smallest.
_BALANCER_TYPES = {"lb11": (5, 25), "lb21": (15, 75), "lb31": (30, 150)}


def network_zone(location: str) -> str:
    return _ZONES.get(location, location)


def size_if_retired(server_type: str, location: str) -> tuple[int, int, int] | None:
    is_still_sold = server_type.startswith("cpx") and location in _STILL_HAVE_FIRST_CPX
    return None if is_still_sold else _RETIRED.get(server_type)


def load_balancer_type(ports: int, targets: int) -> str:
    """Returns the smallest type that holds these, or else the largest."""
    fitting = (name for name, most in _BALANCER_TYPES.items() if ports <= most[0] and targets <= most[1])
    return next(fitting, [*_BALANCER_TYPES][-1])
