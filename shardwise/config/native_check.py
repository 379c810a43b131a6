"""A program that has LightGBM parse parameters: given its library and `name=value` texts, it prints the complaints.

LightGBM also writes each complaint to standard error, with no way to turn that off. Hence a process of its own.
It imports only the standard library, and so starts in a few hundredths of a second.
"""

import ctypes
import json
import sys


def complaints_about(library_path: str, texts: list[str]) -> dict[str, str]:
    library = ctypes.CDLL(library_path)
    library.LGBM_GetLastError.restype = ctypes.c_char_p
    complaints = {}
    for text in texts:
        # This is the cheapest call that parses parameters.
        if library.LGBM_GetSampleCount(1, f"{text} verbosity=-1".encode(), ctypes.byref(ctypes.c_int())):
            complaints[text] = library.LGBM_GetLastError().decode(errors="replace")
    return complaints


if __name__ == "__main__":
    print(json.dumps(complaints_about(sys.argv[1], json.load(sys.stdin))))
