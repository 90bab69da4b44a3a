"""Diagnoses a bad reply by replaying its request with one change at a time.

Importing this package does not import torch. `examination.examine` runs the experiments from `plan` on a `local` or
`remote` server. `reference` runs the reference model in plain transformers, and `verdict.judge` interprets the results.
"""

from maskwright.doctor.experiments import CannotDiagnose, Case
from maskwright.doctor.report import Diagnosis

__all__ = ["CannotDiagnose", "Case", "Diagnosis"]
