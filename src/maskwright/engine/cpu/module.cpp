// Python bindings for the kernels. Tensors are passed as raw addresses, and the Python callers must ensure
// their layout: converting a tensor argument would cost more than most of these calls.
#include <nanobind/nanobind.h>

#include "attention.hpp"
#include "quantize.hpp"
#include "rows.hpp"
#include "sample.hpp"
#include "scan.hpp"

namespace nb = nanobind;
using namespace mw;

namespace {

using Address = uintptr_t;

template <class T = float>
T* at(Address address, int64_t offset = 0) {
    return address ? reinterpret_cast<T*>(address) + offset : nullptr;
}

template <class Work>
void each_row(int64_t rows, Work work) {
#pragma omp parallel for if (rows >= 16)
    for (int64_t row = 0; row < rows; ++row) work(row);
}

// Maps the name of each kernel that this CPU runs to the kernel, the fastest first.
nb::dict matmul_kernels() {
    nb::dict kernels;
#ifdef MATMUL_X86
    if (__builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw"))
        kernels["AVX-512 VNNI"] = avx512_vnni_matmul;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) kernels["AVX2"] = avx2_matmul;
#endif
    kernels["portable"] = portable_matmul;
    return kernels;
}

}  // namespace

NB_MODULE(_kernels, module) {
    nb::class_<MatmulKernel>(module, "MatmulKernel").def_ro("tile_rows", &MatmulKernel::tile_rows);
    module.def("matmul_kernels", matmul_kernels);

    module.def(
        "matmul",
        [](const MatmulKernel& kernel, int bits, int group_size, int64_t out_features, int64_t groups, Address codes,
           Address scales, Address offsets, Address column_scales, Address inputs, int64_t tokens, int64_t width,
           Address out, int64_t out_stride) {
            const Matmul m{bits,
                           group_size,
                           out_features,
                           groups,
                           at<int32_t>(codes),
                           at<uint16_t>(scales),
                           at<uint16_t>(offsets),
                           nullptr,
                           at(out),
                           out_stride};
            matmul(kernel, m, at(inputs), tokens, width, at(column_scales));
        },
        nb::call_guard<nb::gil_scoped_release>());

    module.def("round_weights", [](Address weights, int64_t rows, int64_t width, int64_t groups, Address column_scales,
                                   int bits, Address codes, Address scales) {
        each_row(rows, [&](int64_t row) {
            round_weights(at(weights, row * width), width, at(column_scales), bits,
                          at<uint8_t>(codes, row * groups * 64), at(scales, row * groups));
        });
    });

    module.def("add_and_norm", [](Address hidden, Address change, Address weight, float epsilon, int64_t rows,
                                  int64_t width, Address out) {
        each_row(rows, [&](int64_t row) {
            add_and_norm(at(hidden, row * width), at(change, row * width), at(weight), epsilon, width,
                         at(out, row * width));
        });
    });

    module.def("rotate", [](Address heads, int64_t rows, int64_t stride, int64_t count, int64_t width,
                            Address freqs_cis, Address norms, float epsilon) {
        each_row(rows, [&](int64_t row) {
            rotate(at(heads, row * stride), count, width, at(freqs_cis, row * width), at(norms), epsilon);
        });
    });

    module.def("silu_gate", [](Address gate_up, int64_t rows, int64_t width, Address out) {
        each_row(rows, [&](int64_t row) { silu_gate(at(gate_up, 2 * row * width), width, at(out, row * width)); });
    });

    module.def(
        "sample",
        [](Address logits, int64_t rows, int64_t width, Address pool, int64_t mask_bytes, Address masks,
           Address settings, Address tokens) {
#pragma omp parallel if (rows > 1 && rows * width > 1 << 17)
            {
                Sampler sampler;
#pragma omp for schedule(dynamic)
                for (int64_t row = 0; row < rows; ++row) {
                    const uint8_t* mask = at<uint8_t>(pool, *at<int64_t>(masks, row) * mask_bytes);
                    *at<int64_t>(tokens, row) =
                        sampler.sample(at(logits, row * width), width, mask,
                                       settings ? *at<SamplingSettings>(settings, row) : SamplingSettings{});
                }
            }
        },
        nb::call_guard<nb::gil_scoped_release>());

    module.def(
        "scan",
        [](Address queries, Address keys, Address values, Address decays, Address betas, Address rates, Address states,
           Address outputs, Address sources, Address targets, Address spans, int64_t count, int64_t slots,
           int64_t heads, int64_t key_heads, int64_t key_width, int64_t value_width) {
            const Scan scan{at(queries), at(keys),    at(values),           at(decays),           at(betas), at(rates),
                            at(states),  at(outputs), at<int64_t>(sources), at<int64_t>(targets), slots,     heads,
                            key_heads,   key_width,   value_width};
            scan_chunks(scan, at<int64_t>(spans), count);
        },
        nb::call_guard<nb::gil_scoped_release>());

    module.def(
        "store_and_attend",
        [](Address query, int64_t query_stride, Address key, int64_t key_stride, Address value, int64_t value_stride,
           Address keys, Address values, Address block_table, uint32_t page_size, Address queries, int64_t count,
           int64_t heads, int64_t kv_heads, int64_t key_width, int64_t value_width, int64_t window, int64_t chunk_size,
           float softcap, float scale, Address sinks, bool is_latent, bool is_bfloat16, Address out, int threads) {
            auto run = [&]<class Stored>(Stored* all_keys, Stored* all_values) {
                const Attention<Stored> attention{at(query), all_keys,     all_values, at<int64_t>(block_table),
                                                  page_size, query_stride, heads,      kv_heads,
                                                  key_width, value_width,  window,     chunk_size,
                                                  softcap,   scale,        at(sinks),  is_latent};
                const int64_t key_size = kv_heads * key_width, value_size = kv_heads * value_width;
                each_row(count, [&](int64_t index) {
                    const Query& each = *at<Query>(queries, index);
                    const int64_t slot = attention.slot(each, each.position);
                    std::copy_n(at(key, each.row * key_stride), key_size, all_keys + slot * key_size);
                    std::copy_n(at(value, each.row * value_stride), value_size, all_values + slot * value_size);
                });
                attend(attention, at<Query>(queries), count, at(out), threads);
            };
            if (is_bfloat16) run(at<BFloat16>(keys), at<BFloat16>(values));
            else run(at(keys), at(values));
        },
        nb::call_guard<nb::gil_scoped_release>());
}
