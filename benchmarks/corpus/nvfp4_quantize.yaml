typical:
  rows, columns: [[1, 512], [128, 512], [256, 1024]]

faults:
  padding of the scales not written:
    kind: output padding left dirty
    edits: {cuda/nvfp4.cu: {"scales[slot] = 0;": ""}}
  padding of the scales not written, in CuTe:
    kind: output padding left dirty
    implementation: cute
    needs: gpu
    edits: {cute/nvfp4.py: {"        _at(scales, slot, 1, 1)[0]": "            _at(scales, slot, 1, 1)[0]"}}
  stream 0 given to the launcher:
    kind: wrong stream
    implementation: cute
    needs: gpu
    edits: {cute/nvfp4.py: {"CUstream(torch.cuda.current_stream().cuda_stream)": "CUstream(0)"}}
  amax on a side stream that is not joined:
    kind: side stream not joined
    needs: gpu
    edits:
      cuda/nvfp4.py:
        "_AMAX_THREADS = ": "SIDE = torch.cuda.Stream()\n_AMAX_THREADS = "
        '        launch_threads(SOURCE, "nvfp4_amax"': |2-
                  SIDE.wait_stream(torch.cuda.current_stream())
                  with torch.cuda.stream(SIDE): launch_threads(SOURCE, "nvfp4_amax"
  amax zeroed only outside capture:
    kind: stale values on replay
    needs: gpu
    edits:
      cuda/nvfp4.py:
        '        launch_threads(SOURCE, "nvfp4_amax"': |2-
                  if not torch.cuda.is_current_stream_capturing():
                      SOURCE.amax = amax
                  amax = SOURCE.amax
                  launch_threads(SOURCE, "nvfp4_amax"
  amax read on the host:
    kind: host sync inside capture
    needs: gpu
    edits: {cuda/nvfp4.py: {"    sizes = ": "    amax = amax if amax is not None and amax.item() else None\n    sizes = "}}
  amax not zeroed:
    kind: workspace not cleared
    edits: {cuda/nvfp4.py: {"x.new_zeros(1,": "x.new_empty(1,"}}
  amax misses the last block:
    kind: tail dropped
    edits: {cuda/nvfp4.cu: {"i < blocks; i +=": "i < max(blocks - 1, 1ll); i +="}}
  scale stored for the thread past the end:
    kind: unmasked store
    edits: {cuda/nvfp4.cu: {"if (block >= threads) return;": "if (block == threads) scales[slot] = 0;\n  if (block >= threads) return;"}}
  a zero block is divided by its scale:
    kind: all-zero block
    edits:
      cuda/nvfp4.cu:
        "scale ? fminf(fmaxf(size / divisor, 0), 6)": "scale || largest == 0 ? fminf(size / divisor, 6)"
  a zero tensor gives a global scale of 0:
    kind: all-zero block
    edits: {cuda/nvfp4.cu: {"*tensor_amax > 0 ? *tensor_amax / 2688.0f : 1.0f": "*tensor_amax / 2688.0f"}}
  one tie goes up:
    kind: ties or saturation
    edits: {cuda/nvfp4.cu: {"  const float least =": "  if (size == 2.5f) return 5;\n  const float least ="}}
  ties of the scale go down:
    kind: ties or saturation
    edits: {cuda/nvfp4.cu: {" + (bits >> 20 & 1))": ")"}}
  scale does not saturate:
    kind: ties or saturation
    edits: {cuda/nvfp4.cu: {"fminf(size, 448.0f)": "fminf(size, 480.0f)"}}
  multiplied by a reciprocal:
    kind: extra rounding
    edits: {cuda/nvfp4.cu: {"fmaf(fmaf(size * inverse, -divisor, size), inverse, size * inverse)": "size * inverse"}}
  subnormal scales flushed:
    kind: subnormal scales
    edits: {cuda/nvfp4.cu: {"return __float2int_rn(size * 0x1p9f);": "return 0;"}}
  subnormal scales decoded as normal:
    kind: subnormal scales
    edits: {cuda/nvfp4.cu: {"code < 8 ? code * 0x1p-9f :": "code < 1 ? 0 :"}}
  even element in the high nibble:
    kind: nibble order or swizzle
    edits: {cuda/nvfp4.cu: {"<< 4 * (i % 8)": "<< 4 * (i % 8 ^ 1)"}}
  tiles of scales in column order:
    kind: nibble order or swizzle
    edits: {cuda/nvfp4.cu: {"((row >> 7) * tiles + (column >> 2))": "(column / 4 * ((rows + 127) / 128) + row / 128)"}}
  # Shows at rows=4, columns=2624, swizzled=true.
  row of a scale found by a float reciprocal:
    kind: wrong indexing
    hides: size
    edits:
      cuda/nvfp4.cu:
        "column = split(block, 4 * tiles), row = block;": |-
          pitch = 4 * tiles;
              const i64 row = threads < 1 << 22 ? i64(float(block) * (1.0f / pitch)) : block / pitch, column = block - row * pitch;
  # Shows at rows=16, columns=64, global_scale=null, with strides of [80, 1] for x.
  aligned rows read in place, but as dense for the amax:
    kind: strides ignored
    hides: layout
    edits:
      cuda/nvfp4.cu:
        "i64 rows, i64 blocks, bool swizzled,": "i64 pitch, i64 rows, i64 blocks, bool swizzled,"
        "load_block(x + 16 * block)": "load_block(x + block / blocks * pitch + block % blocks * 16)"
      cuda/nvfp4.py:
        "    x, codes, scales = nvfp4_tensors(x, global_scale, swizzled)": |2-
              copy, codes, scales = nvfp4_tensors(x, global_scale, swizzled)
              x = x if x.stride(1) == 1 and x.stride(0) % 8 == 0 else copy
        "sizes = (len(x),": "sizes = (x.stride(0), len(x),"
  # Shows at rows=16, columns=64, global_scale=null, with values of about 1e-8.
  a tiny tensor taken for zeros:
    kind: small values dropped
    hides: data
    edits: {cuda/nvfp4.cu: {"*tensor_amax > 0 ?": "*tensor_amax > 1e-6f ?"}}

right:
  amax by one block of threads:
    edits: {cuda/nvfp4.py: {"2**18": "256"}}
