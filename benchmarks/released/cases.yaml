# For each fault, a case that has it. Its spec is a bundled adapter, or is in this folder.
torch flash, unaligned query: sdpa/flash/explored/batch=1,kv_heads=1,group=1,q_len=1,kv_len=1,size=64,sharpness=1,return_lse=false,dtype=float16,causal=false,window=null,q.layout=offset
torch flash, log-sum-exp: sdpa/flash/edges/batch=1,kv_heads=2,q_len=129,size=128,group=1,dtype=float16
torch flash, many sequences: sdpa/flash/edges/batch=65537,kv_heads=1,q_len=1,size=64,group=1,dtype=float16
torch varlen_attn, grouped heads: varlen/varlen_attn/explored/tokens=1,sequences=2,split=uneven,cached=0,kv_heads=2,group=3,size=64,causal=false,sharpness=1,dtype=float16
torch varlen_attn, no tokens: varlen/varlen_attn/edges/tokens=0,sequences=2,split=even,kv_heads=1,group=1,size=64,dtype=float16
torch efficient, odd stride: torch_attention/efficient/explored/batch=2,kv_heads=1,group=1,q_len=1,kv_len=2,size=64,sharpness=1,return_lse=false,dtype=float16,causal=false,window=null,q.layout=sliced
torch cuDNN, unaligned: torch_attention/cudnn/explored/batch=1,kv_heads=1,group=1,q_len=5,kv_len=2,size=64,sharpness=1,return_lse=false,dtype=float16,causal=false,window=null,q.layout=offset,k.layout=offset,v.layout=offset
torch cuDNN, upstream strides: torch_attention/cudnn/explored/batch=2,kv_heads=3,group=1,q_len=6,kv_len=6,size=64,sharpness=1,return_lse=false,dtype=float16,causal=false,window=null
torch cuDNN, empty batch: torch_attention/cudnn/edges/batch=0,kv_heads=1,q_len=5,size=64,group=1,dtype=float16
torch matmul, long sum: torch_gemm/cublas/long_sum/m=1,n=8,k=73000,dtype=bfloat16
torch grouped_mm, after a sum: torch_grouped_gemm/bare/explored/rows=301,experts=1,n=8,k=8,split=even,dtype=bfloat16
torch grouped_mm, strided offsets: torch_grouped_gemm/cutlass/explored/rows=16,experts=2,n=8,k=8,split=even,dtype=bfloat16,offsets.layout=strided
torch layer_norm, bias alone: torch_layer_norm/cuda/explored/rows=65537,n=2,dtype=float32,has_residual=false,eps=1e-05
torch cross_entropy, smoothing: torch_cross_entropy/cuda/explored/rows=1,vocab=8192,dtype=float16,ignored=0,ignore_index=-100,label_smoothing=0.1,reduction=mean
torch cross_entropy, many rows: torch_cross_entropy/cuda/explored/rows=65537,vocab=2,dtype=float16,ignored=0,ignore_index=-100,label_smoothing=0.0,reduction=mean
torch instance_norm on a CPU: instance_norm/cpu/small/rows=2,n=128
torch AdamW on a CPU, strides: torch_adamw/cpu/explored/tensors=1,n=4096,dtype=float32,grads.layout=transposed
torchao FP8, a row of zeros: torchao_fp8_quantize/inference/explored/rows=3,n=16,scaling=token,group=0,use_ue8m0=false,quant_dtype=float8_e4m3fn,fusion="none",dtype=bfloat16,x.values=zero_rows
torchao FP8, one column: torchao_fp8_quantize/inference/explored/rows=3,n=1,scaling=token,group=0,use_ue8m0=false,quant_dtype=float8_e4m3fn,fusion="none",dtype=bfloat16
Liger cross-entropy, transposed: liger_cross_entropy/triton/explored/rows=2,vocab=2,dtype=float32,ignored=0,ignore_index=-100,label_smoothing=0.0,reduction=mean,logits.layout=transposed
Liger cross-entropy, no rows: liger_cross_entropy/triton/explored/rows=0,vocab=2,dtype=float32,ignored=0,ignore_index=-100,label_smoothing=0.0,reduction=mean
Liger SwiGLU, overwrites: liger_swiglu/in_place/explored/rows=1,n=2048,dtype=bfloat16
Liger linear loss, frozen input: liger_linear_cross_entropy/every_check/explored/rows=133,vocab=3,hidden=16,dtype=float16,ignored=0,has_bias=false,reduction=mean
fla linear loss, second backward: fla_linear_cross_entropy/every_check/explored/rows=133,vocab=3,hidden=16,dtype=float16,ignored=0,has_bias=false,reduction=mean
fla RMSNorm, no rows: fla_rms_norm/triton/explored/rows=0,n=4,dtype=float16,has_residual=false,eps=1e-06
fla rotary, no tokens: fla_rotary/triton/explored/tokens=0,q_heads=1,k_heads=1,size=64,rotary_dim=64,interleaved=false,dtype=float32
SageAttention, last tile: sageattention_attention/triton/explored/batch=1,kv_heads=1,group=1,q_len=1,kv_len=1,size=64,sharpness=1,return_lse=false,dtype=float16,causal=false,window=null
SageAttention, changes k: sageattention_attention/smoothed/explored/batch=1,kv_heads=1,group=1,q_len=512,kv_len=512,size=64,sharpness=1,return_lse=false,dtype=float16,causal=false,window=null
bitsandbytes 4 bits, strided bias: bitsandbytes_w4a16_gemm/cuda/explored/m=3,n=8,k=32,group=32,has_zeros=false,has_bias=true,act_order=false,dtype=float16,bias.layout=strided
bitsandbytes 4 bits, unaligned: bitsandbytes_w4a16_gemm/cuda/explored/m=3,n=8,k=32,group=32,has_zeros=false,has_bias=false,act_order=false,dtype=float16,a.layout=offset
bitsandbytes int8, no rows: bitsandbytes_fp8_quantize/cuda/explored/rows=0,n=4,scaling=token,group=0,use_ue8m0=false,quant_dtype=int8,fusion="none",dtype=float16
Conch int8, truncates: conch_fp8_quantize/int8/explored/rows=1,n=16,scaling=static,group=0,use_ue8m0=false,quant_dtype=int8,fusion="none",dtype=float32
Conch FP8, sliced rows: conch_fp8_quantize/fp8/explored/rows=2,n=4,scaling=static,group=0,use_ue8m0=false,quant_dtype=float8_e4m3fn,fusion="none",dtype=float32,x.layout=sliced
Conch W4A16, groups of 32: conch_w4a16_gemm/ragged/groups/m=17,n=128,k=1152,group=32,has_zeros=false,dtype=float16
Conch W4A16, zero points: conch_w4a16_gemm/triton/explored/m=1,n=64,k=128,group=64,has_zeros=true,has_bias=false,act_order=false,dtype=float16,zeros.layout=transposed
Conch W4A16, ragged n: conch_w4a16_gemm/ragged/groups/m=3,n=40,k=256,group=128,has_zeros=true,dtype=float16
Conch scaled GEMM, ragged k: conch_scaled_gemm/ragged/explored/m=5,n=32,k=48,scaling=row,dtype=bfloat16
Conch scaled GEMM, strided scales: conch_scaled_gemm/triton/explored/m=3,n=64,k=64,scaling=row,dtype=bfloat16,scale_b.layout=strided
Conch cache write, strided slots: conch_kv_cache_write/triton/explored/tokens=2,heads=1,size=64,page_size=16,padding="none",order=scattered,kv_cache_dtype=auto,dtype=float16,slot_mapping.layout=strided
Conch cache write, sliced cache: conch_kv_cache_write/triton/explored/tokens=1,heads=2,size=64,page_size=16,dtype=float16,key_cache.layout=sliced,value_cache.layout=sliced
Conch decode, strided query: conch_paged_attention/triton/explored/batch=1,longest=9,page_size=16,shared=0,kv_heads=1,group=1,size=64,append=false,sharpness=1,dtype=float16,q.layout=strided
Conch prefill, cached prefix: conch_paged_prefill/triton/explored/tokens=2,cached=1,sequences=1,split=one,shared=0,page_size=16,kv_heads=1,group=7,size=64,causal=true,window=null,sharpness=1,return_lse=false,dtype=float16
FlagGems cache write, FP8 scales: flag_gems_kv_cache_write/fp8/explored/tokens=1,heads=8,size=128,page_size=16,padding="none",order=scattered,kv_cache_dtype=fp8_e4m3,dtype=float16
FlagGems cache write, sliced heads: flag_gems_kv_cache_write/triton/explored/tokens=1,heads=2,size=64,page_size=16,padding="none",order=scattered,kv_cache_dtype=auto,dtype=float16,key.layout=sliced
FlagGems cache write, strided slots: flag_gems_kv_cache_write/triton/explored/tokens=2,heads=1,size=64,page_size=16,padding="none",order=scattered,kv_cache_dtype=auto,dtype=float16,slot_mapping.layout=strided
FlagGems routing, sliced rows: flag_gems_topk_routing/triton/explored/rows=2,experts=4,k=2,renormalize=true,dtype=float16,logits.layout=sliced
FlagGems routing, NaN: flag_gems_topk_routing/triton/explored/rows=4,experts=4,k=4,renormalize=true,dtype=float16,logits.values=mixed_nonfinite
FlagGems MoE, sliced weights: flag_gems_fused_moe/triton/explored/tokens=4,hidden=64,intermediate=64,experts=5,top_k=2,split=one,renormalize=true,dtype=float16,topk_weights.layout=sliced
FlagGems cross-entropy, low logits: flag_gems_cross_entropy/triton/explored/rows=16,vocab=4,dtype=bfloat16,ignored=0,ignore_index=-100,label_smoothing=0.0,reduction=mean,logits.values=mixed
FlagGems cross-entropy, many rows: flag_gems_cross_entropy/triton/explored/rows=65537,vocab=2,dtype=bfloat16,ignored=0,ignore_index=-100,label_smoothing=0.0,reduction=mean
FlagGems cross-entropy, ignored rows: flag_gems_cross_entropy/triton/explored/rows=3,vocab=4,dtype=bfloat16,ignored=1,ignore_index=-100,label_smoothing=0.0,reduction="none"
FlagGems cross-entropy, no rows: flag_gems_cross_entropy/triton/explored/rows=0,vocab=4,dtype=bfloat16,ignored=0,ignore_index=-100,label_smoothing=0.0,reduction=sum
FlagGems cross-entropy, transposed: flag_gems_cross_entropy/triton/explored/rows=2,vocab=2,dtype=bfloat16,ignored=0,ignore_index=-100,label_smoothing=0.0,reduction=mean,logits.layout=transposed
FlagGems group quantizer, far rows: flag_gems_fp8_quantize/by_group/explored/rows=5,n=128,scaling=group,group=128,use_ue8m0=false,quant_dtype=float8_e4m3fn,fusion="none",dtype=bfloat16,x.layout=far
vLLM prefill, block table: vllm_paged_prefill/triton/explored/tokens=5,cached=5,sequences=1,split=one,shared=0,page_size=1,kv_heads=1,group=7,size=64,causal=true,window=null,sharpness=1,return_lse=false,dtype=float16
vLLM MLA, strided query: vllm_mla_decode/triton/explored/batch=3,longest=4,page_size=1,shared=2,heads=5,kv_lora_rank=512,rope_size=64,q_len=1,return_lse=false,dtype=float16,q.layout=strided
vLLM MLA, far rows: vllm_mla_decode/triton/explored/batch=3,longest=4,page_size=1,shared=2,heads=5,kv_lora_rank=512,rope_size=64,q_len=1,return_lse=false,dtype=float16,q.layout=far
FlashInfer decode, unaligned: flashinfer_paged_attention/cuda/explored/batch=1,longest=16,page_size=16,shared=0,kv_heads=1,group=1,size=128,append=false,sharpness=1,dtype=float16,q.layout=offset
FlashInfer decode, strided query: flashinfer_paged_attention/cuda/explored/batch=1,longest=16,page_size=16,shared=0,kv_heads=1,group=1,size=128,append=false,sharpness=1,dtype=float16,q.layout=strided
FlashInfer softmax, unaligned: flashinfer_softmax/cuda/explored/rows=1,n=4,dtype=float32,x.layout=offset
FlashInfer sampling, no rows: flashinfer_sampling/cuda/explored/rows=0,vocab=72,top=null,p=1.0,dtype=float32
FlashInfer RMSNorm, unaligned rows: flashinfer_rms_norm/cuda/explored/rows=3,n=4,dtype=float16,has_residual=false,eps=1e-06,x.layout=sliced
FlashInfer RMSNorm, no rows: flashinfer_rms_norm/cuda/explored/rows=0,n=4,dtype=float16,has_residual=false,eps=1e-06
FlashInfer layer norm, no rows: flashinfer_layer_norm/cuda/explored/rows=0,n=4,dtype=bfloat16,has_residual=false,eps=1e-05
