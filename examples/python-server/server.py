"""Serves a runtime through bpfdiff's persistent protocol. Replace `vm.run_program` with your own.

bpfdiff fuzz --time 10 --server 'mine=python3 server.py'
"""

import json
import sys

import vm


def handle_request(request: dict[str, str]) -> dict[str, str]:
    """Runs one program. Any other exception ends the server, which bpfdiff reports as a crash."""
    memory = bytearray.fromhex(request["memory"])
    try:
        result = vm.run_program(bytes.fromhex(request["code"]), memory)
    except vm.ProgramError as error:
        return {"error": str(error)}
    return {"result": f"{result:x}", "memory": memory.hex()}


def main() -> None:
    print(json.dumps({"protocol": 1}), flush=True)
    for line in sys.stdin:
        print(json.dumps(handle_request(json.loads(line))), flush=True)


if __name__ == "__main__":
    main()
