#include "pullback/ops/recurrent.h"

#include "ops/table/row.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/shapes.h"

namespace table {
namespace {

// The outputs, and after them the last states.
template <class Results>
Tensor joined(const Results& results) {
  return std::apply([](const auto&... part) { return torch::cat({part.flatten()...}); }, results);
}

Tensors from(const Tensors& x, int first) { return {x.begin() + first, x.end()}; }

// From four steps on, a layer is one kernel.
const Rows rows{
    Row("lstm", {{4, 2, 3}, {1, 2, 2}, {1, 2, 2}, {8, 3}, {8, 2}, {8}, {8}},
        OF(joined(torch::lstm(x[0], {x[1], x[2]}, from(x, 3), true, 1, 0, false, false, false))))
        .within(-0.25, 0.25)
        .sweep({{32, 64, 64}, {1, 64, 64}, {1, 64, 64}, {256, 64}, {256, 64}, {256}, {256}})
        .autocast(Lower),
    Row("lstm/projected", {{2, 2, 3}, {1, 2, 1}, {1, 2, 2}, {8, 3}, {8, 1}, {1, 2}},
        OF(joined(torch::lstm(x[0], {x[1], x[2]}, from(x, 3), false, 1, 0, false, false, false))))
        .autocast(Lower),
    Row("lstm/packed", {{5, 3}, {2, 2, 2}, {2, 2, 2}, {8, 3}, {8, 2}, {8, 3}, {8, 2}},
        OF(joined(torch::lstm(x[0], torch::tensor({2, 2, 1}), {x[1], x[2]}, from(x, 3), false, 1, 0, false, true))))
        .autocast(Lower),
    Row("gru/packed", {{4, 3}, {1, 2, 2}, {6, 3}, {6, 2}},
        OF(joined(torch::gru(x[0], torch::tensor({2, 1, 1}), x[1], from(x, 2), false, 1, 0, false, false))))
        .autocast(Lower),
    Row("gru", {{2, 4, 3}, {2, 2, 2}, {6, 3}, {6, 2}, {6, 3}, {6, 2}},
        OF(joined(torch::gru(x[0], x[1], from(x, 2), false, 1, 0, false, true, true))))
        .autocast(Lower),
    Row("rnn_tanh", {{4, 1, 3}, {2, 1, 2}, {2, 3}, {2, 2}, {2, 2}, {2, 2}},
        OF(joined(torch::rnn_tanh(x[0], x[1], from(x, 2), false, 2, 0, false, false, false))))
        .autocast(Lower),
    Row("rnn_relu", {{5, 2, 3}, {1, 2, 2}, {2, 3}, {2, 2}, {2}, {2}},
        OF(joined(torch::rnn_relu(x[0], x[1], from(x, 2), true, 1, 0, false, false, false))))
        .convention("As for relu.")
        .autocast(Lower),
    Row("lstm_cell", {{2, 3}, {2, 2}, {2, 2}, {8, 3}, {8, 2}, {8}, {8}},
        OF(joined(torch::lstm_cell(x[0], {x[1], x[2]}, x[3], x[4], x[5], x[6]))))
        .autocast(Lower),
    Row("gru_cell", {{2, 3}, {2, 2}, {6, 3}, {6, 2}, {6}}, OF(torch::gru_cell(x[0], x[1], x[2], x[3], {}, x[4])))
        .autocast(Lower),
    Row("rnn_tanh_cell", {{2, 3}, {2, 2}, {2, 3}, {2, 2}}, OF(torch::rnn_tanh_cell(x[0], x[1], x[2], x[3])))
        .autocast(Lower),
    Row("rnn_relu_cell", {{2, 3}, {2, 2}, {2, 3}, {2, 2}, {2}}, OF(torch::rnn_relu_cell(x[0], x[1], x[2], x[3], x[4])))
        .convention("As for relu.")
        .autocast(Lower),
};

}  // namespace
}  // namespace table
