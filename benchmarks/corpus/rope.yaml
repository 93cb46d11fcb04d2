assert_close: {atol: 8.0e-3, rtol: 8.0e-3}

typical:
  tokens, q_heads, head_size: [[1, 32, 128], [128, 8, 64], [512, 4, 128]]
  dtype: [bfloat16, float16]

faults:
  token offset in 32 bits:
    kind: index overflow
    needs: large
    edits: {cuda/rope.cu: {"q + token * q_token_stride": "q + int(token * q_token_stride)"}}
  rows on grid y:
    kind: axis on grid y or z
    implementation: triton
    needs: gpu
    edits:
      triton/rope.py:
        "tl.program_id(0)": "tl.program_id(1)"
        "rows = max(TILE // (2 * pairs), 1)": "rows = 1"
        "[(cdiv(tokens * heads, rows),)]": "[(1, tokens * heads)]"
  k on a side stream that is not joined:
    kind: side stream not joined
    implementation: triton
    needs: gpu
    edits:
      triton/rope.py:
        "import triton\n": "import torch\nimport triton\n\nSIDE = torch.cuda.Stream()\n"
        "            _rotate[": |2-
                      SIDE.wait_stream(torch.cuda.current_stream())
                      with torch.cuda.stream(SIDE if data is k else None): _rotate[
  stream of the first call kept:
    kind: wrong stream
    needs: gpu
    edits:
      cuda/rope.py:
        "import math\n": "import math\nimport torch\n"
        "    launch_threads(S": |2-
              with torch.cuda.stream(vars(SOURCE).setdefault("stream", torch.cuda.current_stream())): launch_threads(S
  tables copied only outside capture:
    kind: stale values on replay
    needs: gpu
    edits:
      cuda/rope.py:
        "import math\n": "import math\nimport torch\n"
        "    threads = ": |2-
              if not torch.cuda.is_current_stream_capturing():
                  SOURCE.tables = [table.clone() for table in tables]
              tables = SOURCE.tables
              threads =
  positions checked on the host:
    kind: host sync inside capture
    needs: gpu
    edits: {cuda/rope.py: {"    threads = ": "    assert (tables[1] < len(tables[0])).all()\n    threads = "}}
  v of a packed tensor rotated too:
    kind: input overwritten
    edits:
      cuda/rope.py:
        "    pairs, heads = ": |2-
              if k.stride(0) == (q.shape[1] + 2 * k.shape[1]) * k.shape[2]:
                  k = k.as_strided((len(k), k.shape[1] + 1, k.shape[2]), k.stride())
              pairs, heads =
  gaps between heads stored:
    kind: unmasked store
    implementation: triton
    edits:
      triton/rope.py:
        "rotated.to(data.dtype.element_ty), mask=inside":
          "rotated.to(data.dtype.element_ty), mask=live & (element < head_stride) & (element <= SIZE)"
  vector store whatever the address:
    kind: misaligned access
    edits: {cuda/rope.cu: {"store<kAligned>": "store<true>"}}
  k takes the strides of q:
    kind: strides ignored
    edits: {cuda/rope.py: {"*k.stride()[:2]": "q.stride(0) if q.shape == k.shape else k.stride(0), k.shape[2]"}}
  strides cached by shape:
    kind: cache key misses something
    edits:
      cuda/rope.py: {"    launch_threads(S": "    sizes = vars(SOURCE).setdefault(str((q.shape, k.shape)), sizes)\n    launch_threads(S"}
  tuning runs the first call twice:
    kind: autotuning spoils an in-place call
    edits:
      cuda/rope.py:
        "    launch_threads(S": |2-
              tuned, SOURCE.tuned = vars(SOURCE).get("tuned", ()), {*vars(SOURCE).get("tuned", ()), q.shape[2]}
              for _ in range(1 if q.shape[2] in tuned else 2): launch_threads(S
  triton.autotune without restore_value:
    kind: autotuning spoils an in-place call
    implementation: triton
    needs: gpu
    edits:
      triton/rope.py:
        "@triton.jit(": "@triton.autotune([triton.Config({}, num_warps=n) for n in (2, 4)], key=['SIZE'])\n@triton.jit("
  one product rounded to 16 bits:
    kind: extra rounding
    edits: {cuda/rope.cu: {"-(y * s.at[i])": "-to_float(from_float<T>(y * s.at[i]))"}}
  NaN cleared:
    kind: NaN or Inf mishandled
    edits: {cuda/rope.cu: {"x = to_float(pack.at[2 * i]),": "x = fmaxf(to_float(pack.at[2 * i]), __uint_as_float(0xFF800000)),"}}
  # Shows at tokens=16, q_heads=4, head_size=144.
  heads of up to 160 given the block for 128:
    kind: tail dropped
    hides: size
    implementation: triton
    edits:
      triton/rope.py:
        "pairs = triton.next_power_of_2(size // 2)":
          "pairs = 32 if size <= 64 else 64 if size <= 160 else triton.next_power_of_2(size // 2)"
  # Shows at tokens=128, q_heads=14, k_heads=2, head_size=64.
  a thread's heads span q and k in long grouped-query calls:
    kind: wrong indexing
    hides: path
    edits:
      cuda/rope.py:
        "    threads = ": |2-
              if len(q) >= 128 and q.shape[1] > k.shape[1]:
                  heads = math.gcd(q.shape[1] + k.shape[1], 4)
              threads =
  # Shows at tokens=16, q_heads=4, head_size=64, with strides of [260, 64, 1] for k.
  token strides left out of the test for alignment:
    kind: misaligned access
    hides: layout
    edits: {cuda/rope.py: {"for stride in strides)": "for stride in strides[1::2])"}}
  # Shows at tokens=16, q_heads=4, head_size=64, dtype=float16, with angles of about 1e-4.
  a cosine of 1 taken for no rotation:
    kind: small values dropped
    hides: data
    edits:
      cuda/rope.cu:
        "(angles + size / 2);\n": |
          (angles + size / 2);
            bool still = true;  // as at position 0
            for (int i = 0; i < kPairs; ++i) still &= c.at[i] == 1;
            if (still) return;

right:
  the other product contracted:
    edits:
      cuda/rope.cu:
        "fmaf(x, c.at[i], -(y * s.at[i]))": "fmaf(-y, s.at[i], x * c.at[i])"
        "fmaf(x, s.at[i], y * c.at[i])": "fmaf(y, c.at[i], x * s.at[i])"
  neither product contracted:
    edits:
      cuda/rope.cu:
        "fmaf(x, c.at[i], -(y * s.at[i]))": "x * c.at[i] - y * s.at[i]"
        "fmaf(x, s.at[i], y * c.at[i])": "x * s.at[i] + y * c.at[i]"
  on a side stream, forked and joined:
    needs: gpu
    edits:
      cuda/rope.py:
        "import math\n": "import math\nimport torch\n\nSIDE = torch.cuda.Stream()\n"
        "    launch_threads(S": |2-
              SIDE.wait_stream(torch.cuda.current_stream())
              with torch.cuda.stream(SIDE): launch_threads(S
        "    return q, k": "    torch.cuda.current_stream().wait_stream(SIDE)\n    return q, k"
