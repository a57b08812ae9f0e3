// One launch updates a batch of parameters, whose addresses and coefficients travel in the kernel's arguments.

#include <cmath>

#include "cuda/common/batch.h"
#include "cuda/common/elements.h"
#include "cuda/common/vectors.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/kernels/internal/optimizers.h"

namespace pullback::kernels::gpu {

void copy(const View& to, const View& from);

namespace {

using Rule = StepCoefficients::Rule;

/// `T` is the type in which the step is computed.
template <class T>
struct Update {
  /// The parameter's memory.
  const char* begin() const { return rounded ? reinterpret_cast<char*>(rounded) : reinterpret_cast<char*>(values); }
  const char* end() const { return begin() + count * elementSize(dtype); }

  T* values;          ///< The parameter, or a 16-bit one's master copy.
  uint16_t* rounded;  ///< A 16-bit parameter, or null.
  const void* gradient;
  T *velocity, *squares, *extra;
  int64_t count;
  T rate, weight_decay, shrink, momentum, gradient_share, square_decay, square_share, root_scale, eps, lookahead;
  Rule rule;
  ScalarType dtype;
  bool nesterov;
};

template <class T>
Update<T> update_of(const ParameterUpdate& given) {
  const StepCoefficients& c = given.coefficients;
  return {(given.master ? given.master : given.parameter).as<T>(),
          given.master ? given.parameter.as<uint16_t>() : nullptr,
          given.gradient.data,
          given.velocity.as<T>(),
          given.squares.as<T>(),
          given.extra.as<T>(),
          given.parameter.numel(),
          T(c.rate),
          T(c.weight_decay),
          T(c.shrink),
          T(c.momentum),
          T(c.gradient_share),
          T(c.square_decay),
          T(1 - c.square_decay),
          T(c.root_scale),
          T(c.eps),
          T(c.lookahead),
          c.rule,
          given.parameter.dtype(),
          c.nesterov};
}

/// The CPU's arithmetic, operation for operation.
template <class T>
__device__ __forceinline__ void step(const Update<T>& c, T& p, T g, T& velocity, T& squares, T& extra) {
  if (c.weight_decay != 0) g = std::fma(c.weight_decay, p, g);
  T direction = g;
  if (c.rule == Rule::Sgd) {
    if (c.velocity) {
      direction = velocity = std::fma(c.momentum, velocity, c.gradient_share * g);
      if (c.nesterov) direction = std::fma(c.momentum, direction, g);
    }
  } else if (c.rule == Rule::Adagrad) {
    squares = std::fma(g, g, squares);
    direction = g / (std::sqrt(squares) + c.eps);
  } else {
    T square = squares = std::fma(c.square_share * g, g, c.square_decay * squares);
    if (c.rule == Rule::Adam) {
      velocity = std::fma(c.momentum, velocity, c.gradient_share * g);
      if (c.extra) square = extra = extra > square ? extra : square;
      p *= c.shrink;
      const T mean = c.lookahead != 0 ? std::fma(c.lookahead, g - velocity, velocity) : velocity;
      direction = mean / std::fma(std::sqrt(square), c.root_scale, c.eps);
    } else if (c.rule == Rule::Adadelta) {
      direction = std::sqrt(extra + c.eps) / std::sqrt(square + c.eps) * g;
      extra = std::fma(c.square_share * direction, direction, c.square_decay * extra);
    } else {
      if (c.extra) {
        extra = std::fma(c.square_decay, extra, c.square_share * g);
        // Rounding can take the variance of a steady gradient below zero.
        square = std::fma(-extra, extra, square);
        if (square < 0) square = 0;
      }
      direction = g / (std::sqrt(square) + c.eps);
      if (c.velocity) direction = velocity = std::fma(c.momentum, velocity, direction);
    }
  }
  p = std::fma(-c.rate, direction, p);
}

template <class T>
__global__ void __launch_bounds__(kBlock)
    update_batch(const __grid_constant__ Batch<Update<T>> batch, PendingFault halted) {
  const auto place = batch.place();
  const Update<T>& update = batch.items[place.item];
  const int64_t first = (place.block * kBlock + threadIdx.x) * Vector<T>::kLanes;
  const int64_t room = update.count - first;
  if (room <= 0 || halted) return;

  const auto load = [&](const T* from) { return from ? load_within(from + first, room) : Vector<T>{}; };
  Vector<T> parameter = load(update.values), gradient{};
  if (update.rounded) {
#pragma unroll
    for (int lane = 0; lane < Vector<T>::kLanes; ++lane) {
      if (lane >= room) continue;
      const uint16_t bits = update.rounded[first + lane];
      if (narrowed(static_cast<float>(parameter[lane]), update.dtype) != bits)
        parameter[lane] = widened(bits, update.dtype);
      gradient[lane] = widened(static_cast<const uint16_t*>(update.gradient)[first + lane], update.dtype);
    }
  } else {
    gradient = load(static_cast<const T*>(update.gradient));
  }
  Vector<T> velocity = load(update.velocity), squares = load(update.squares), extra = load(update.extra);
#pragma unroll
  for (int lane = 0; lane < Vector<T>::kLanes; ++lane)
    step(update, parameter[lane], gradient[lane], velocity[lane], squares[lane], extra[lane]);
  store_within(parameter, update.values + first, room);
  if (update.rounded) {
#pragma unroll
    for (int lane = 0; lane < Vector<T>::kLanes; ++lane)
      if (lane < room) update.rounded[first + lane] = narrowed(static_cast<float>(parameter[lane]), update.dtype);
  }
  if (update.velocity) store_within(velocity, update.velocity + first, room);
  if (update.squares) store_within(squares, update.squares + first, room);
  if (update.extra) store_within(extra, update.extra + first, room);
}

template <class T>
void update_all_of_dtype(const std::vector<ParameterUpdate>& updates) {
  Batch<Update<T>> batch;
  const auto flush = [&] {
    const Device device = updates[0].parameter.device();
    launch_grid(device, update_batch<T>, batch.grid(), batch, PendingFault(device));
    batch.count = 0;
  };
  for (const ParameterUpdate& given : updates) {
    if (compute_dtype(given.parameter.dtype()) != kDtypeOf<T> || given.parameter.numel() == 0) continue;
    const Update<T> update = update_of<T>(given);
    if (batch.is_full() || batch.overlaps(update) || (given.strided && batch.count > 0)) flush();
    if (given.strided) gpu::copy(given.parameter, given.strided);
    batch.add(update, divide_up(update.count, kBlock * Vector<T>::kLanes));
    if (given.strided) flush(), gpu::copy(given.strided, given.parameter);
  }
  if (batch.count > 0) flush();
}

}  // namespace

void update_parameters(const std::vector<ParameterUpdate>& updates) {
  update_all_of_dtype<float>(updates);
  update_all_of_dtype<double>(updates);
}
PULLBACK_CUDA_KERNEL(update_parameters);

}  // namespace pullback::kernels::gpu
