# Each fault spares the first config, which is the one that every check but `configs` sees.
suite: autotuned
implementation: triton

faults:
  a grid that suits only the widest block:
    kind: wrong autotuner config
    fails: configs
    edits: {scale.py: {'triton.cdiv(size, meta["BLOCK"])': "triton.cdiv(size, BLOCKS[0])"}}
  a heuristic that holds for one block alone:
    kind: wrong autotuner config
    fails: configs
    edits: {scale.py: {'named["size"] % named["BLOCK"] == 0': 'named["size"] % (1024 if named["BLOCK"] == 1024 else 256) == 0'}}
  the narrowest block multiplies in 16 bits:
    kind: extra rounding
    fails: configs
    edits:
      scale.py:
        "    tl.store(y + at, product": |2-
              if BLOCK == 256:
                  product = product.to(tl.float16).to(tl.float32)
              tl.store(y + at, product
  a grid that follows the number of warps:
    kind: wrong autotuner config
    fails: configs
    edits:
      scale.py:
        '{"EVEN": lambda': '{"WARPS": lambda named: named["num_warps"], "EVEN": lambda'
        "EVEN: tl.constexpr": "EVEN: tl.constexpr, WARPS: tl.constexpr"
        'meta["BLOCK"]),)](x, w': 'meta["BLOCK"] * meta["WARPS"] // 4),)](x, w'
  the backward loop steps by the first config's rows:
    kind: wrong autotuner config
    fails: configs
    edits: {scale.py: {"start += ROWS": "start += 16"}}
  a config without the hook that clears its sums:
    kind: wrong autotuner config
    fails: configs
    edits:
      scale.py:
        "torch.zeros_like(weight)": "torch.empty_like(weight)"
        '"COLUMNS": columns})': '"COLUMNS": columns}, pre_hook=(lambda named: named["sums"].zero_()) if rows < 64 else None)'
  sums that are not reset between the configs' runs:
    kind: autotuning spoils an in-place call
    fails: configs
    edits: {scale.py: {"    reset_to_zero=[\"sums\"],\n": ""}}
  a config for whole tiles, pruned by a size that the key lacks:
    kind: cache key misses something
    fails: configs
    edits:
      scale.py:
        'config.kwargs["COLUMNS"] <= max(2 * named["n"], 64)': 'config.kwargs["ROWS"] < 64 or named["rows"] % 64 == 0'
        "while start < rows:": "while start < rows - (ROWS == 64) * 63:"

right:
  a config for whole tiles, pruned by a size that is in the key:
    edits:
      scale.py:
        'config.kwargs["COLUMNS"] <= max(2 * named["n"], 64)': 'config.kwargs["ROWS"] < 64 or named["rows"] % 64 == 0'
        "while start < rows:": "while start < rows - (ROWS == 64) * 63:"
        'key=["n"]': 'key=["rows", "n"]'
  a config that asserts that it does not apply:
    edits: {scale.py: {"    inside = (at < size)": "    tl.static_assert(BLOCK != 512)\n    inside = (at < size)"}}
