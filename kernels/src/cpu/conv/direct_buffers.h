#pragma once

#include <algorithm>

#include "cpu/conv/direct_plan.h"
#include "cpu/conv/winograd.h"
#include "pullback/core/internal/shape.h"
#include "pullback/kernels/internal/scratch.h"

// One box of one slice, as a window and as its Winograd transform. Lanes beyond the last channel are computed and
// dropped, and start as zeros because leftover denormals would make that slow.
namespace pullback::kernels::conv {

template <class T>
class InputBuffers {
 public:
  explicit InputBuffers(const Plan& plan)
      : window(plan.input.size()), projected(plan.planes * plan.input_plane), plan_(plan) {
    if (plan.method != Plan::kDirect && plan.slice(plan.slices - 1).ins % plan.lanes != 0)
      std::fill_n(window.data(), plan.input.size(), T(0));
  }

  void load(const T* image, const Plan::Slice& slice, const Plan::Box& box) const {
    plan_.input.load(window.data(), image + slice.first_in * plan_.shape.in.image_step, box.origin, slice.ins);
    if (plan_.method != Plan::kWinograd) return;
    const PerAxis steps = plan_.input.output_steps();
    winograd::run(winograd::Job<T>{
        .transform = winograd::Transform::kProject,
        .points = plan_.points,
        .side = plan_.points,
        .to = {projected.data(), plan_.input_rows.data(), plan_.points * plan_.input_plane, plan_.input_plane},
        .from = {window.data(), plan_.input_cells.data(), steps[2], steps[3]},
        .squares = box.cells,
        .channels = round_up(slice.ins, plan_.lanes)});
  }

  const Scratch<T> window;
  const Scratch<T> projected;

 private:
  const Plan& plan_;
};

template <class T>
class OutputBuffers {
 public:
  explicit OutputBuffers(const Plan& plan)
      : window(plan.output.size()), products(plan.planes * plan.output_plane), plan_(plan) {
    if (const Plan::Slice last = plan.slice(plan.slices - 1); last.outs != last.width)
      std::fill_n(window.data(), plan.output.size(), T(0));
  }

  void load(const T* image, const Plan::Slice& slice, const Plan::Box& box) const {
    plan_.output.load(window.data(), image + slice.first_out * plan_.shape.out.image_step, box.origin, slice.outs);
  }

  /// The direct methods have added the bias already. Returns false if Winograd's gave an infinity or a NaN.
  bool store(T* image, const Plan::Slice& slice, const Plan::Box& box, const T* bias) const {
    const bool is_finite = plan_.method != Plan::kWinograd || gather(slice, box, bias);
    plan_.output.store(image + slice.first_out * plan_.shape.out.image_step, window.data(), box.origin, slice.outs);
    return is_finite;
  }

  const Scratch<T> window;
  const Scratch<T> products;

 private:
  bool gather(const Plan::Slice& slice, const Plan::Box& box, const T* bias) const {
    const PerAxis steps = plan_.output.output_steps();
    return winograd::run(winograd::Job<T>{
        .transform = winograd::Transform::kGather,
        .points = plan_.points,
        .side = winograd::kSide,
        .to = {window.data(), plan_.output_cells.data(), steps[2], steps[3]},
        .from = {products.data(), plan_.output_rows.data(), plan_.points * plan_.output_plane, plan_.output_plane},
        .squares = box.cells,
        .channels = slice.width,
        .bias = bias});
  }

  const Plan& plan_;
};

}  // namespace pullback::kernels::conv
