#pragma once

// The families of built-in ops, one file each.

#include "ops/registry.h"

namespace tenfuse::ops {

void add_arithmetic(Registry& ops);
void add_comparison(Registry& ops);
void add_transcendental(Registry& ops);
void add_activations(Registry& ops);
void add_creation(Registry& ops);
void add_conversions(Registry& ops);
void add_shapes(Registry& ops);
void add_joining(Registry& ops);
void add_reductions(Registry& ops);
void add_normalization(Registry& ops);
void add_gathering(Registry& ops);
void add_scattering(Registry& ops);
void add_bags(Registry& ops);
void add_selecting(Registry& ops);
void add_sorting(Registry& ops);
void add_patches(Registry& ops);
void add_rearranging(Registry& ops);
void add_matmul(Registry& ops);
void add_experts(Registry& ops);
void add_distances(Registry& ops);
void add_einsum(Registry& ops);
void add_attention(Registry& ops);
void add_convolution(Registry& ops);
void add_pooling(Registry& ops);
void add_upsampling(Registry& ops);
void add_sampling(Registry& ops);
void add_complex(Registry& ops);
void add_random(Registry& ops);
void add_recurrent(Registry& ops);
void add_quantized(Registry& ops);
void add_affine(Registry& ops);
void add_integer_products(Registry& ops);
void add_transformer(Registry& ops);
void add_losses(Registry& ops);
void add_gradients(Registry& ops);
void add_numbers(Registry& ops);
void add_queries(Registry& ops);

struct Family {
  /// Its heading in docs/ops.md.
  std::string_view title;
  void (*add)(Registry&);
};

inline constexpr Family kFamilies[] = {
    {"Arithmetic", add_arithmetic},
    {"Comparison, logic and choice", add_comparison},
    {"Math functions", add_transcendental},
    {"Activations", add_activations},
    {"New tensors", add_creation},
    {"Copies and casts", add_conversions},
    {"Views", add_shapes},
    {"Splitting and joining", add_joining},
    {"Reductions", add_reductions},
    {"Softmax and normalisation", add_normalization},
    {"Indexing", add_gathering},
    {"Writing at indices", add_scattering},
    {"Bags and jagged tensors", add_bags},
    {"Padding and rearranging", add_rearranging},
    {"Choosing by value", add_selecting},
    {"Sorting and counting", add_sorting},
    {"Patches", add_patches},
    {"Matrix products", add_matmul},
    {"Mixtures of experts", add_experts},
    {"Distances", add_distances},
    {"Einstein sums", add_einsum},
    {"Attention", add_attention},
    {"Convolution", add_convolution},
    {"Pooling", add_pooling},
    {"Upsampling", add_upsampling},
    {"Sampling images", add_sampling},
    {"Complex numbers and Fourier transforms", add_complex},
    {"Random numbers", add_random},
    {"Recurrent layers", add_recurrent},
    {"Quantized tensors", add_quantized},
    {"Quantization of plain tensors", add_affine},
    {"Integer products", add_integer_products},
    {"Transformer layers", add_transformer},
    {"Losses", add_losses},
    {"Gradients", add_gradients},
    {"Python numbers", add_numbers},
    {"Types, lists and assertions", add_queries},
};

}  // namespace tenfuse::ops
