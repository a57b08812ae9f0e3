// The products that NVIDIA's libraries leave to us. They are rare, so each thread simply sums one element.

#include "cuda/common/grid.h"
#include "cuda/conv/convolution.h"
#include "cuda/gemm/gemm.h"

namespace pullback::kernels::gpu {
namespace {

// Unsigned, so that overflow wraps around.
__device__ uint64_t& element(const Matrices& matrices, int64_t batch, int64_t row, int64_t column) {
  return static_cast<uint64_t*>(
      matrices.data)[batch * matrices.batch_stride + row * matrices.row_stride + column * matrices.column_stride];
}

__global__ void integer_gemm_kernel(Matrices c, Matrices a, Matrices b, int64_t count, uint64_t alpha, uint64_t beta) {
  for (int64_t i = grid_index(); i < count; i += grid_size()) {
    const int64_t column = i % c.columns, row = i / c.columns % c.rows, batch = i / c.columns / c.rows;
    uint64_t sum = 0;
    for (int64_t k = 0; k < a.columns; ++k) sum += element(a, batch, row, k) * element(b, batch, k, column);
    uint64_t& result = element(c, batch, row, column);
    result = alpha * sum + (beta ? beta * result : 0);
  }
}

/// Five dimensions, of which the last spatial ones may be of size one.
struct Block {
  explicit Block(const View& view) : data(view.data) {
    for (int dim = 0; dim < 5; ++dim) {
      sizes[dim] = dim < view.dim() ? view.size(dim) : 1;
      strides[dim] = dim < view.dim() ? view.stride(dim) : 0;
    }
  }

  template <class T>
  __device__ T& at(int64_t first, int64_t second, const int64_t (&place)[3]) const {
    return static_cast<T*>(data)[first * strides[0] + second * strides[1] + place[0] * strides[2] +
                                 place[1] * strides[3] + place[2] * strides[4]];
  }
  __host__ __device__ int64_t places() const { return sizes[2] * sizes[3] * sizes[4]; }
  __device__ void locate(int64_t index, int64_t (&place)[3]) const {
    place[2] = index % sizes[4], place[1] = index / sizes[4] % sizes[3], place[0] = index / sizes[4] / sizes[3];
  }

  void* data;
  int64_t sizes[5], strides[5];
};

struct DirectConvolution {
  Block input, weight, output;
  ConvolutionSteps steps;

  /// Where a tap of an output reads. False if that is in the padding.
  __device__ bool find_source(const int64_t (&target)[3], const int64_t (&tap)[3], int64_t (&source)[3]) const {
    bool inside = true;
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      source[i] = target[i] * steps.stride[i] + tap[i] * steps.dilation[i] - steps.padding[i];
      inside = inside && source[i] >= 0 && source[i] < input.sizes[2 + i];
    }
    return inside;
  }

  /// Which output reads an input through a tap. False if none does.
  __device__ bool find_target(const int64_t (&source)[3], const int64_t (&tap)[3], int64_t (&target)[3]) const {
    bool exists = true;
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      const int64_t origin = source[i] + steps.padding[i] - tap[i] * steps.dilation[i];
      target[i] = origin / steps.stride[i];
      exists = exists && origin >= 0 && origin % steps.stride[i] == 0 && target[i] < output.sizes[2 + i];
    }
    return exists;
  }
};

template <class T>
__global__ void convolve_kernel(DirectConvolution all, Convolution::Role unknown, Block result, int64_t count) {
  const auto& [input, weight, output, steps] = all;
  const int64_t ins = weight.sizes[1], outs = weight.sizes[0] / steps.groups;
  for (int64_t i = grid_index(); i < count; i += grid_size()) {
    const int64_t channel = i / result.places() % result.sizes[1], first = i / result.places() / result.sizes[1];
    int64_t here[3], there[3], tap[3];
    result.locate(i % result.places(), here);
    T sum = 0;
    if (unknown == Convolution::kWeight) {
      for (int64_t j = 0; j < output.places(); ++j) {
        int64_t target[3];
        output.locate(j, target);
        if (!all.find_source(target, here, there)) continue;
        for (int64_t sample = 0; sample < input.sizes[0]; ++sample)
          sum += input.at<T>(sample, first / outs * ins + channel, there) * output.at<T>(sample, first, target);
      }
    } else {
      for (int64_t j = 0; j < weight.places(); ++j) {
        weight.locate(j, tap);
        if (unknown == Convolution::kOutput && all.find_source(here, tap, there))
          for (int64_t k = 0; k < ins; ++k)
            sum += input.at<T>(first, channel / outs * ins + k, there) * weight.at<T>(channel, k, tap);
        if (unknown == Convolution::kInput && all.find_target(here, tap, there))
          for (int64_t k = channel / ins * outs; k < (channel / ins + 1) * outs; ++k)
            sum += output.at<T>(first, k, there) * weight.at<T>(k, channel % ins, tap);
      }
    }
    result.at<T>(first, channel, here) = sum;
  }
}

}  // namespace

void gemm_of_integers(const Gemm& gemm) {
  const int64_t count = gemm.batch * gemm.c.rows * gemm.c.columns;
  launch_grid(gemm.device, integer_gemm_kernel, grid_for(gemm.device, count), gemm.c, gemm.a, gemm.b, count,
              gemm.alpha.unchecked<int64_t>(), gemm.beta.unchecked<int64_t>());
}

void convolve_directly(Convolution convolution) {
  const View& result = convolution[convolution.unknown];
  DirectConvolution all{Block(convolution.input), Block(convolution.weight), Block(convolution.output),
                        convolution.steps};
  for (int64_t i = result.dim() - 2; i < 3; ++i)
    all.steps.stride[i] = all.steps.dilation[i] = 1, all.steps.padding[i] = 0;
  const auto kernel = result.dtype() == kFloat    ? convolve_kernel<float>
                      : result.dtype() == kDouble ? convolve_kernel<double>
                                                  : convolve_kernel<uint64_t>;
  launch_grid(result.device(), kernel, grid_for(result.device(), result.numel()), all, convolution.unknown,
              Block(result), result.numel());
}

}  // namespace pullback::kernels::gpu
