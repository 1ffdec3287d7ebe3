"""How figures are written for people, the same in the terminal and in reports."""

import math


def percent(fraction: float) -> str:
    return "–" if math.isnan(fraction) else f"{fraction:.1%}"


def eps_text(eps: float) -> str:
    """`8/255` for a budget that was meant as 8-bit levels, else the decimal."""
    levels = eps * 255
    if eps != round(eps, 4) and math.isclose(levels, round(levels, 1), abs_tol=1e-9):
        return f"{levels:.4g}/255"
    return f"{eps:.6g}"


def measure_name(targeted: bool) -> str:
    return "resisted target" if targeted else "robust accuracy"
