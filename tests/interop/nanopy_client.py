"""Asks a work server for work with nanopy, which raises an error on a reply that no node would give.

usage: python3 nanopy_client.py URL_OF_A_SERVER_WITH_THE_BASE_DIFFICULTY_fff0000000000000
"""

import sys

import nanopy.rpc  # type: ignore[import-untyped]


def main() -> None:
    rpc = nanopy.rpc.HTTP(url=sys.argv[1])
    rpc.api.trust_env = False  # no proxy
    cases: list[tuple[str, dict[str, object], int]] = [
        ("A1" * 32, {}, 0xFFF0 << 48),
        ("B2" * 32, {"multiplier": 16}, 0xFFFF << 48),
        ("C3" * 32, {"difficulty": "fffe000000000000"}, 0xFFFE << 48),
    ]
    for root, asked, least in cases:
        reply = rpc.work_generate(root, **asked)
        is_valid = nanopy.ext.work_validate(int(reply["work"], 16), bytes.fromhex(root), least)
        verdict = rpc.work_validate(reply["work"], root, **asked)
        print(bool(is_valid), reply["hash"] == root, verdict["valid_all"], rpc.work_cancel(root))
    # Some of these have a value that begins with a zero.
    values = [rpc.work_validate(f"{work:016x}", "A1" * 32)["difficulty"] for work in range(64)]
    print(min(values)[0], rpc.work_generate("D4" * 32, multiplier=65)["error"])


if __name__ == "__main__":
    main()
