"""Pack a finished trial as one of the bundled models.

python scripts/ship_model.py results/predictor/trials/ID sequence
"""

import argparse

from orchestrator.prediction.packing import pack_model
from trainables.inference.serialization import BUNDLED_DIRECTORY

MAX_TOTAL_BYTES = 15_000_000
"""The size limit of all bundled models together."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", help="RESULTS/trials/ID")
    parser.add_argument("name", help="the model's name for --model")
    arguments = parser.parse_args()
    for angle, fit in pack_model(arguments.trial, BUNDLED_DIRECTORY / arguments.name).items():
        print(f"{angle}: {fit}")
    size = sum(file.stat().st_size for file in BUNDLED_DIRECTORY.glob("*/*"))
    print(f"The bundled models take {size:,} bytes of {MAX_TOTAL_BYTES:,}.")
    if size > MAX_TOTAL_BYTES:
        raise SystemExit("The size limit is exceeded; train a smaller network.")


if __name__ == "__main__":
    main()
