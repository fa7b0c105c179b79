#pragma once

#include <tenfuse/compiled_nest.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <random>
#include <stdexcept>

/// Compiles each stage of a schedule, prints its loops and its time, and checks that it gives the first stage's bits.
class Steps {
 public:
  explicit Steps(const std::vector<tenfuse::Buffer>& inputs) : buffers_(inputs) {
    std::mt19937 random(1);
    for (const tenfuse::Buffer& input : inputs) {
      tenfuse::Shape shape;
      for (const tenfuse::Size& size : input.sizes()) shape.push_back(size.constant());
      const tenfuse::Tensor& tensor = inputs_.emplace_back(tenfuse::Tensor::empty(input.dtype(), shape));
      std::generate_n(tensor.data_as<float>(), tensor.numel(),
                      [&] { return std::normal_distribution<float>()(random); });
    }
  }

  void show(const char* title, const tenfuse::LoopNest& nest) {
    const tenfuse::CompiledNest compiled(nest, buffers_, {.backend = tenfuse::Backend::llvm});
    const std::vector<tenfuse::Tensor> outputs = compiled(inputs_);
    if (first_.data() == nullptr) first_ = outputs[0];
    if (std::memcmp(outputs[0].data(), first_.data(), first_.span_bytes()) != 0) {
      throw std::logic_error("the schedule changed the result");
    }

    using Clock = std::chrono::steady_clock;
    std::chrono::duration<double, std::milli> best = std::chrono::hours(1);
    const auto end = Clock::now() + std::chrono::milliseconds(200);
    do {
      const auto start = Clock::now();
      compiled.call_into(inputs_, outputs);
      best = std::min<decltype(best)>(best, Clock::now() - start);
    } while (Clock::now() < end);
    std::printf("== %s: %.2f ms\n%s\n", title, best.count(), nest.str().c_str());
  }

 private:
  std::vector<tenfuse::Buffer> buffers_;
  std::vector<tenfuse::Tensor> inputs_;
  tenfuse::Tensor first_;
};
