"""Run `infer` from an installed wheel, with none of the extras."""

import math
import sys
from pathlib import Path

import jaxsurr

package = Path(jaxsurr.__file__).parent
assert package.is_relative_to(sys.prefix), f"jaxsurr came from {package}, not from the wheel"
assert (package / "py.typed").exists()

posterior = jaxsurr.infer(lambda x: -0.5 * (x @ x), [(-6, 6)] * 2, seed=0)
print(posterior.summary())
assert posterior.converged
assert abs(posterior.log_evidence - math.log(2 * math.pi / 144)) < 0.1
