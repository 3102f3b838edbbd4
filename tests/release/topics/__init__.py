"""Each kind of thing that a release promises to keep.

They reach the product only by the first release's names, so they work on every release.
"""

from . import abi, commands, contents, headers, keys, modules, names, ports, results

TOPICS = [
    module.TOPIC
    for module in (modules, names, commands, keys, results, contents, ports, abi, headers)
]
