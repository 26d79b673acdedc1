"""Requests that the comparisons send, and what they compare. Needs no package."""

from typing import Any

Json = dict[str, Any]

TICKET: Json = {
    "state": {"from": "Zoë", "text": "My parcel is late, and the box that did arrive was empty.", "orders": [17, 2.5]},
    "questions": {
        "refund": {"type": "noul", "instructions": "Is a refund due?", "criteria": {"true": "The goods are missing"}},
        "team": {
            "type": "choice",
            "instructions": "Which team should answer?",
            "criteria": {"billing": "Charges", "shipping": "Parcels", "legal": None, "sales": {"new": True}},
        },
        "anger": {"type": "score", "instructions": "How angry is she?", "criteria": ["calm", "annoyed", "furious"]},
        "bare": {"type": "choice", "criteria": {"x": None, "y": None, "z": None}},
    },
}
# One question has a temperature of its own, and this state ends inside a token.
SINGLE: Json = {
    "state": "The door is open. ",
    "questions": {"open": {"type": "noul", "instructions": "Is the door open?"}},
}
# More than the CPU back end's panel of 512 rows, and with codes of two letters.
LONG: Json = {
    "state": " ".join(f"Bin {number} holds {number * 37 % 101} bolts." for number in range(45)),
    "questions": {
        "bin": {"type": "choice", "instructions": "Which is fullest?", "criteria": dict.fromkeys(map(str, range(30)))},
        "empty": {"type": "noul", "instructions": "Is any bin empty?"},
    },
}
# More than Intern-Decision's maker takes in one prompt.
MANY: Json = {
    "state": "Valves 3, 8 and 17 leak.",
    "questions": {
        f"v{number}": {"type": "choice", "instructions": f"Valve {number}?", "criteria": {"wet": "1", "dry": "0"}}
        for number in range(18)
    },
}


def options_of(answer: Json) -> list[float]:
    return [1 - answer["noul"], answer["noul"]] if answer["type"] == "noul" else list(answer["probabilities"].values())


def probabilities_of(response: Json) -> list[list[float]]:
    return [options_of(answer) for answer in response["answers"].values()]


def largest_difference(ours: list[list[float]], theirs: list[list[float]]) -> float:
    """Infinite if a probability is not a number, which `max` would pass over."""
    differences = [abs(a - b) for pair in zip(ours, theirs, strict=True) for a, b in zip(*pair, strict=True)]
    return max(difference if difference <= 1 else float("inf") for difference in differences)
