"""Packs the int64 lengths on standard input into bins of the size given, in seqpacker's Python."""

import json
import sys
import timeit

import numpy as np
from seqpacker import Packer

lengths = np.frombuffer(sys.stdin.buffer.read(), np.int64)
packer = Packer(int(sys.argv[1]), "OBFD")
order, cuts = packer.pack_flat(lengths)
seconds = min(timeit.repeat(lambda: packer.pack_flat(lengths), number=1))
json.dump({"order": order.tolist(), "batches": len(cuts) + 1, "seconds": seconds}, sys.stdout)
