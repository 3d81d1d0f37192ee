"""Passes regtest blocks through Bitcoin Core's validation, and prints the height that they reach.

usage: python3 core.py FILE_WITH_A_LINE_OF_HEX_FOR_EACH_BLOCK NEW_DATA_FOLDER
"""

import contextlib
import sys
from pathlib import Path

import pbk  # type: ignore[import-untyped]


def main() -> None:
    chain = pbk.load_chainman(sys.argv[2], pbk.ChainType.REGTEST)
    for line in Path(sys.argv[1]).read_text().splitlines():
        with contextlib.suppress(pbk.ProcessBlockException):
            chain.process_block(pbk.Block(bytes.fromhex(line)))
    print(chain.get_active_chain().height)


if __name__ == "__main__":
    main()
