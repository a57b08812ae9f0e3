#include "pullback/ops/products.h"

#include "ops/table/row.h"

namespace table {
namespace {

const Rows rows{
    Row("mm", {{2, 3}, {3, 4}}, OF(torch::mm(x[0], x[1]))).sweep({{1000, 1000}, {1000, 1000}}).autocast(Lower),
    Row("mm/tiles", {{5, 4}, {4, 9}}, OF(torch::mm(x[0], x[1]))).autocast(Lower),
    Row("bmm", {{2, 2, 3}, {2, 3, 2}}, OF(torch::bmm(x[0], x[1])))
        .sweep({{256, 64, 64}, {256, 64, 64}})
        .autocast(Lower),
    Row("mv", {{3, 4}, {4}}, OF(torch::mv(x[0], x[1]))).sweep({{1000, 1000}, {1000}}).autocast(Lower),
    Row("dot", {{5}, {5}}, OF(torch::dot(x[0], x[1]))).also({"vdot"}).sweep({{1000000}, {1000000}}).autocast(Promote),
    Row("matmul", {{2, 1, 2, 3}, {2, 3, 2}}, OF(torch::matmul(x[0], x[1])))
        .also({"linalg_matmul"})
        .sweep({{8, 1, 128, 128}, {8, 128, 128}})
        .autocast(Lower),
    Row("matmul/vector_batch", {{3}, {2, 3, 2}}, OF(torch::matmul(x[0], x[1]))).autocast(Lower),
    Row("matmul/batch_vector", {{2, 2, 3}, {3}}, OF(torch::matmul(x[0], x[1]))).autocast(Lower),
    Row("inner", {{2, 3}, {2, 2, 3}}, OF(torch::inner(x[0], x[1]))).sweep({{1000, 64}, {2, 500, 64}}).autocast(Lower),
    Row("outer", {{2}, {3}}, OF(torch::outer(x[0], x[1]))).also({"ger"}).sweep({{1000}, {1000}}),
    Row("kron", {{2, 3}, {2}}, OF(torch::kron(x[0], x[1]))).sweep({{32, 32}, {32, 32}}),
    Row("cross", {{2, 3}, {1, 3}}, OF(torch::cross(x[0], x[1], 1)))
        .also({"linalg_cross"})
        .sweep({{333333, 3}, {333333, 3}})
        .autocast(Promote),
    Row("addmm", {{4}, {2, 3}, {3, 4}}, OF(torch::addmm(x[0], x[1], x[2], 0.5, -2)))
        .sweep({{1000}, {1000, 64}, {64, 1000}})
        .autocast(Lower),
    Row("addmv", {{2}, {2, 3}, {3}}, OF(torch::addmv(x[0], x[1], x[2], 2, 0.5)))
        .sweep({{1000}, {1000, 1000}, {1000}})
        .autocast(Lower),
    Row("addr", {{2, 1}, {2}, {3}}, OF(torch::addr(x[0], x[1], x[2], 2, 0.5)))
        .sweep({{1000, 1000}, {1000}, {1000}})
        .autocast(Lower),
    Row("addbmm", {{2, 2}, {2, 2, 3}, {2, 3, 2}}, OF(torch::addbmm(x[0], x[1], x[2], -1, 2)))
        .sweep({{64, 64}, {256, 64, 64}, {256, 64, 64}})
        .autocast(Lower),
    Row("baddbmm", {{2, 2}, {2, 2, 3}, {2, 3, 2}}, OF(torch::baddbmm(x[0], x[1], x[2], -1, 2)))
        .sweep({{64, 64}, {256, 64, 64}, {256, 64, 64}})
        .autocast(Lower),
    Row("linear", {{2, 2, 3}, {4, 3}, {4}}, OF(torch::linear(x[0], x[1], x[2])))
        .sweep({{8, 256, 512}, {512, 512}, {512}})
        .autocast(Lower),
    Row("bilinear", {{2, 2}, {2, 3}, {2, 2, 3}, {2}}, OF(torch::bilinear(x[0], x[1], x[2], x[3])))
        .sweep({{256, 64}, {256, 64}, {64, 64, 64}, {64}})
        .autocast(Promote),
    Row("linalg_vecdot", {{2, 3}, {3}}, OF(torch::linalg_vecdot(x[0], x[1])))
        .sweep({{1000, 1000}, {1000, 1000}})
        .autocast(Lower),
    Row("linalg_multi_dot", {{2}, {2, 4}, {4, 1}, {1, 3}}, OF(torch::linalg_multi_dot(x)))
        .sweep({{256}, {256, 1000}, {1000, 64}, {64, 1000}})
        .autocast(Lower),
    Row("vander", {{3}}, OF(torch::vander(x[0], 4)))
        .like_libtorch(Likeness::ResultOnly)
        .also({"linalg_vander"})
        .sweep({{250000}})
        .autocast(Float32),
    Row("trace", {{2, 3}}, OF(torch::trace(x[0]))).sweep({{1000, 1000}}).autocast(Float32),
    Row("matrix_power", {{2, 2, 2}}, OF(torch::matrix_power(x[0], 5)))
        .also({"linalg_matrix_power"})
        .sweep({{256, 64, 64}})
        .autocast(Lower),
};

}  // namespace
}  // namespace table
