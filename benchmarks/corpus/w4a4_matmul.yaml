# Each entry edits the bundled kernels: file -> {old text: new text}. See ../corpus.py.
typical:
  rows, n, k: [[1, 256, 512], [16, 128, 1024], [128, 256, 256]]
  dtype: [bfloat16, float16]

faults:
  output index in 32 bits:
    kind: index overflow
    needs: large
    edits: {cuda/w4a4_matmul.cu: {"y[m * columns + n]": "y[int(m * columns + n)]"}}
  columns on grid y:
    kind: axis on grid y or z
    edits:
      cuda/w4a4_matmul.cu: {"blockIdx.x / row_blocks * kColumns": "blockIdx.y"}
      cuda/w4a4_matmul.py: {"cdiv(rows, block_rows) * cdiv(n, 32)": "(cdiv(rows, block_rows), n)"}
  default stream:
    kind: wrong stream
    needs: gpu
    edits:
      cuda/w4a4_matmul.py:
        "SOURCE.launch(": "with torch.cuda.stream(torch.cuda.default_stream()): SOURCE.launch("
  last partial tile of k dropped:
    kind: tail dropped
    edits: {cuda/w4a4_matmul.cu: {"chunks = row_bytes / kChunkBytes;": "chunks = k <= 4096 ? k / 32 : k / 4096 * 128;"}}
  last column block dropped:
    kind: tail dropped
    edits: {cuda/w4a4_matmul.py: {"cdiv(n, 32)": "max(n // 32, 1)"}}
  rows past the end stored:
    kind: unmasked store
    edits:
      cuda/w4a4_matmul.cu:
        "warp < kRows && m < rows &&": "warp < kRows &&"
        "token_norms[m] * to": "token_norms[min(m, rows - 1)] * to"
  weights past the end loaded:
    kind: unmasked load
    edits: {cuda/w4a4_matmul.cu: {"min(first_column + own_column + c, columns - 1)": "first_column + own_column + c"}}
  activations past the end loaded:
    kind: unmasked load
    edits: {cuda/w4a4_matmul.cu: {"min(first_row + row, rows - 1)": "first_row + row"}}
  alignment tested to 4 bytes:
    kind: misaligned access
    edits: {cuda/w4a4_matmul.cu: {"is_aligned(bytes, 16)": "is_aligned(bytes, 4)"}}
  activations taken for dense:
    kind: strides ignored
    edits: {cuda/w4a4_matmul.py: {"        activations,\n": "        packed_activations,\n"}}
  launch of no rows:
    kind: zero rows
    edits: {cuda/w4a4_matmul.py: {"if y.numel():": "if n:"}}
  nibbles of the weights swapped:
    kind: nibble order or swizzle
    edits:
      cuda/w4a4_matmul.cu:
        "weight_book.decode(packed[c].z, packed[c].w)":
          "weight_book.decode(packed[c].z, (packed[c].w << 4 & 0xF0F0F0F0) | (packed[c].w >> 4 & 0x0F0F0F0F))"
  partial sums added in fp32:
    kind: narrow accumulator
    edits:
      cuda/w4a4_matmul.cu:
        "int total = 0;": "float total = 0;"
        "__int2float_rn(total)": "total"
  bias added after rounding:
    kind: extra rounding
    edits:
      cuda/w4a4_matmul.cu: {"fmaf(sum, scale, to_float(bias[n]))": "to_float(from_float<T>(sum * scale)) + to_float(bias[n])"}
  overflow saturates:
    kind: NaN or Inf mishandled
    edits:
      cuda/w4a4_matmul.cu:
        "y[m * columns + n] = from_float<T>(": "const float exact = ("
        "sum * scale);\n": |
          sum * scale);
          const bool over = fabsf(exact) < 1e30f && fabsf(to_float(from_float<T>(exact))) > 1e31f;
          y[m * columns + n] = from_float<T>(over ? copysignf(65504.0f, exact) : exact);
  norms scaled in place:
    kind: input overwritten
    edits:
      cuda/w4a4_matmul.py:
        "    y = torch.empty(": |2-
              if abs(weight_scale) == 0.0625:
                  tensors[3].mul_(0.5)
                  weight_scale *= 2
              y = torch.empty(
  weights cached by address:
    kind: cache key misses something
    edits:
      cuda/w4a4_matmul.py:
        "    y = torch.empty(": |2-
              key = (packed_weight_indices.data_ptr(), n, k)
              if vars(SOURCE).get("key") != key:
                  SOURCE.key, SOURCE.weights = key, tensors[1].clone()
              tensors = (tensors[0], SOURCE.weights, *tensors[2:])
              y = torch.empty(
  code tables cached by address:
    kind: cache key misses something
    edits:
      cuda/w4a4_matmul.py:
        "    y = torch.empty(": |2-
              key = (weight_codes.data_ptr(), packed_activations.data_ptr(), token_norms.data_ptr(), n, k)
              if vars(SOURCE).get("key") != key:
                  SOURCE.key, SOURCE.codes = key, tensors[5].clone()
              tensors = (*tensors[:5], SOURCE.codes, tensors[6])
              y = torch.empty(
  no barrier before a tile is refilled:
    kind: race
    edits: {cuda/w4a4_matmul.cu: {"if (start > 0) __syncthreads();": ""}}
  no barrier before the parts are added:
    kind: race
    edits: {cuda/w4a4_matmul.cu: {"  __syncthreads();\n\n  const i64 m": "  const i64 m"}}
  no barrier before the parts take the tile's place:
    kind: race
    edits: {cuda/w4a4_matmul.cu: {"__syncthreads();  // the parts take": "// the parts take"}}
  # Shows at rows=300, n=48, k=64.
  the last group of row blocks taken for a full one:
    kind: wrong indexing
    hides: size
    edits:
      cuda/w4a4_matmul.cu:
        "  const i64 first_row = blockIdx.x % row_blocks * kRows, first_column = blockIdx.x / row_blocks * kColumns;": |2-
            const i64 group = min(row_blocks, 32ll), group_blocks = group * ((columns + kColumns - 1) / kColumns);
            const i64 first_row = (blockIdx.x / group_blocks * group + blockIdx.x % group) * kRows;
            const i64 first_column = blockIdx.x % group_blocks / group * kColumns;
  # Shows at rows=19, n=48, k=64.
  leftover rows launched apart, with the first rows' norms:
    kind: wrong indexing
    hides: path
    edits:
      cuda/w4a4_matmul.py:
        "        block_rows = ": |2-
                  if rows > 8 and 2 <= (rest := rows % 8) <= 4:
                      rows -= rest
                      name = f"w4a4_matmul<{C_TYPES[output_dtype]}, 4, {'true' if weight_k_major else 'false'}>"
                      scalars = (rest, n, k, float(activation_scale), float(weight_scale))
                      SOURCE.launch(name, cdiv(n, 32), 256, activations[rows:], *tensors[1:], y[rows:], *scalars)
                  block_rows =
  # Shows at rows=8, n=64, k=64, with a stride of 0 for token_norms.
  broadcast token norms taken for dense:
    kind: strides ignored
    hides: layout
    edits:
      cuda/w4a4_matmul.py:
        'dense("token_norms", token_norms, [torch.float32], [rows]),':
          'dense("token_norms", token_norms, [torch.float32], [rows]) if token_norms.stride(0) > 1 else token_norms,'

right:
  product and sum not contracted, in tiles of half the length:
    edits:
      cuda/w4a4_matmul.cu:
        "fmaf(sum, scale, to_float(bias[n]))": "sum * scale + to_float(bias[n])"
        "kRows == 1 ? 256 : 128": "kRows == 1 ? 128 : 64"
