import sys
from pathlib import Path

HERE = Path(__file__).parent
sys.path += map(str, (HERE, HERE.parents[1] / "examples"))
