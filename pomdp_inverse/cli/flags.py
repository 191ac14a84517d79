"""The library's messages speak of Python arguments. On the command line they should name its flags."""

import re

_FLAGS = {
    r'`(objective|ranges|rivals|unknown|horizon|population)="([^"`]*)"`': r"--\1 \2",
    r'`terms?="([^"`]*)"`': r"--unknown \1",
    r"`(horizon|draws|samples)=(\d+)`": r"--\1 \2",
    r'`with_values\(\{"([^`]*)": X\}\)`': r"--set \1=X",
    r'`with_bounds\(\{"([^`]*)": \(LOW, HIGH\)\}\)`': r"--bounds \1=LOW:HIGH",
    r'`with_per\(\{"([^`]*)": "(\w+)"\}\)`': r"--per \1=\2",
    r"`profile`": "impute --route profile",
    r"`Result\.apply`": "--rewards",
    r"`write_policy`": "optimize --save",
    r"(Add it to|list it in) `unknown`": r"\1 --unknown",
    r"`overwrite=True`": "--overwrite",
}


def with_flags(message: str) -> str:
    for argument, flag in _FLAGS.items():
        message = re.sub(argument, flag, message)
    return message
