"""Names the cause of a bad reply, by replaying its request with one thing changed at a time.

The names here import no torch. `examination.examine` runs what `plan` asks for on a `local` or a
`remote` server, `reference` is plain transformers, and `verdict.judge` reads the results.
"""

from maskwright.doctor.experiments import CannotDiagnose, Case
from maskwright.doctor.report import Diagnosis

__all__ = ["CannotDiagnose", "Case", "Diagnosis"]
