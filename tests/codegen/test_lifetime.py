import subprocess
import sys

SCRIPT = """
import gc
import pytensor.tensor as pt
from mixlang.codegen.compile import compile_density

x = pt.vector(shape=(2,))
gc.disable()
for _ in range(5):
    cycle = [compile_density([x], -(x**2).sum())]
    cycle.append(cycle)
    del cycle
    gc.collect()
"""


def test_a_kernel_in_a_cycle_is_collected_without_a_crash():
    """Cover the reference cycle that the traceback of an interrupted fit creates."""
    assert subprocess.run([sys.executable, "-c", SCRIPT]).returncode == 0
