"""Writes the test plan's tables into the manual. Exits 1 if the plan has gaps."""

import sys

from .markers import functions
from .plan import PAGE, Plan

plan = Plan(functions())
try:
    PAGE.write_text(plan.fill(PAGE.read_text("utf-8")), "utf-8")
except ValueError as error:
    print(error, file=sys.stderr)
    sys.exit(2)
sys.exit("\n".join(plan.gaps()) or 0)
