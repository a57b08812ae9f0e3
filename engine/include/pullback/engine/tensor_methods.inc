// The ops as methods, inside `class Tensor`. Each forwards to the function of the same name in `ops/`, where it is
// documented.

using OptionalDtype = std::optional<ScalarType>;
using OptionalGenerator = std::optional<Generator>;
using Pair = std::tuple<Tensor, Tensor>;

/// Declares `name` and its in-place twin `name_`.
#define PULLBACK_BOTH(name, ...)  \
  Tensor name(__VA_ARGS__) const; \
  Tensor& name##_(__VA_ARGS__) const
#define PULLBACK_BINARY(name)               \
  PULLBACK_BOTH(name, const Tensor& other); \
  PULLBACK_BOTH(name, const Scalar& other)

// Arithmetic
PULLBACK_BOTH(add, const Tensor& other, const Scalar& alpha = 1);
PULLBACK_BOTH(add, const Scalar& other, const Scalar& alpha = 1);
PULLBACK_BOTH(sub, const Tensor& other, const Scalar& alpha = 1);
PULLBACK_BOTH(sub, const Scalar& other, const Scalar& alpha = 1);
PULLBACK_BOTH(subtract, const Tensor& other, const Scalar& alpha = 1);
PULLBACK_BOTH(subtract, const Scalar& other, const Scalar& alpha = 1);
PULLBACK_BINARY(mul);
PULLBACK_BINARY(multiply);
PULLBACK_BINARY(div);
PULLBACK_BINARY(divide);
PULLBACK_BINARY(true_divide);
PULLBACK_BOTH(div, const Tensor& other, std::optional<std::string_view> rounding_mode);
PULLBACK_BOTH(div, const Scalar& other, std::optional<std::string_view> rounding_mode);
PULLBACK_BINARY(floor_divide);
PULLBACK_BINARY(remainder);
PULLBACK_BINARY(fmod);
PULLBACK_BINARY(copysign);
PULLBACK_BOTH(gcd, const Tensor& other);
PULLBACK_BOTH(lcm, const Tensor& other);
PULLBACK_BOTH(nextafter, const Tensor& other);
PULLBACK_BOTH(ldexp, const Tensor& exponent);
Pair frexp() const;
PULLBACK_BOTH(neg);
PULLBACK_BOTH(negative);
PULLBACK_BOTH(abs);
PULLBACK_BOTH(absolute);
PULLBACK_BOTH(sign);
PULLBACK_BOTH(sgn);
PULLBACK_BOTH(square);
PULLBACK_BOTH(reciprocal);
PULLBACK_BOTH(floor);
PULLBACK_BOTH(ceil);
PULLBACK_BOTH(round);
PULLBACK_BOTH(round, int64_t decimals);
PULLBACK_BOTH(trunc);
PULLBACK_BOTH(fix);
PULLBACK_BOTH(frac);
PULLBACK_BOTH(addcmul, const Tensor& a, const Tensor& b, const Scalar& value = 1);
PULLBACK_BOTH(addcdiv, const Tensor& a, const Tensor& b, const Scalar& value = 1);
PULLBACK_BOTH(lerp, const Tensor& end, const Scalar& weight);
PULLBACK_BOTH(lerp, const Tensor& end, const Tensor& weight);
Tensor operator-() const;
Tensor& operator+=(const Tensor& other) const;
Tensor& operator+=(const Scalar& other) const;
Tensor& operator-=(const Tensor& other) const;
Tensor& operator-=(const Scalar& other) const;
Tensor& operator*=(const Tensor& other) const;
Tensor& operator*=(const Scalar& other) const;
Tensor& operator/=(const Tensor& other) const;
Tensor& operator/=(const Scalar& other) const;

// Comparison, selection and logic
PULLBACK_BINARY(eq);
PULLBACK_BINARY(ne);
PULLBACK_BINARY(lt);
PULLBACK_BINARY(le);
PULLBACK_BINARY(gt);
PULLBACK_BINARY(ge);
PULLBACK_BINARY(not_equal);
PULLBACK_BINARY(less);
PULLBACK_BINARY(less_equal);
PULLBACK_BINARY(greater);
PULLBACK_BINARY(greater_equal);
Tensor isnan() const;
Tensor isinf() const;
Tensor isposinf() const;
Tensor isneginf() const;
Tensor isfinite() const;
Tensor signbit() const;
Tensor isclose(const Tensor& other, double rtol = 1e-5, double atol = 1e-8, bool equal_nan = false) const;
bool allclose(const Tensor& other, double rtol = 1e-5, double atol = 1e-8, bool equal_nan = false) const;
bool equal(const Tensor& other) const;
bool is_nonzero() const;
Tensor maximum(const Tensor& other) const;
Tensor minimum(const Tensor& other) const;
Tensor max(const Tensor& other) const;
Tensor min(const Tensor& other) const;
Tensor fmax(const Tensor& other) const;
Tensor fmin(const Tensor& other) const;
PULLBACK_BOTH(clamp, const std::optional<Scalar>& min, const std::optional<Scalar>& max = std::nullopt);
PULLBACK_BOTH(clamp, const std::optional<Tensor>& min = {}, const std::optional<Tensor>& max = {});
PULLBACK_BOTH(clip, const std::optional<Scalar>& min, const std::optional<Scalar>& max = std::nullopt);
PULLBACK_BOTH(clip, const std::optional<Tensor>& min = {}, const std::optional<Tensor>& max = {});
PULLBACK_BINARY(clamp_min);
PULLBACK_BINARY(clamp_max);
PULLBACK_BOTH(heaviside, const Tensor& values);
PULLBACK_BOTH(nan_to_num, std::optional<double> nan = std::nullopt, std::optional<double> posinf = std::nullopt,
              std::optional<double> neginf = std::nullopt);
Tensor where(const Tensor& condition, const Tensor& other) const;
Tensor where(const Tensor& condition, const Scalar& other) const;
PULLBACK_BOTH(masked_fill, const Tensor& mask, const Scalar& value);
PULLBACK_BOTH(masked_fill, const Tensor& mask, const Tensor& value);
PULLBACK_BOTH(logical_not);
PULLBACK_BOTH(logical_and, const Tensor& other);
PULLBACK_BOTH(logical_or, const Tensor& other);
PULLBACK_BOTH(logical_xor, const Tensor& other);
PULLBACK_BOTH(bitwise_not);
PULLBACK_BINARY(bitwise_and);
PULLBACK_BINARY(bitwise_or);
PULLBACK_BINARY(bitwise_xor);
PULLBACK_BINARY(bitwise_left_shift);
PULLBACK_BINARY(bitwise_right_shift);
// Python's names for the same.
#define PULLBACK_PYTHON_OPERATOR(name)              \
  Tensor __##name##__(const Tensor& other) const;   \
  Tensor __##name##__(const Scalar& other) const;   \
  Tensor& __i##name##__(const Tensor& other) const; \
  Tensor& __i##name##__(const Scalar& other) const
PULLBACK_PYTHON_OPERATOR(and);
PULLBACK_PYTHON_OPERATOR(or);
PULLBACK_PYTHON_OPERATOR(xor);
PULLBACK_PYTHON_OPERATOR(lshift);
PULLBACK_PYTHON_OPERATOR(rshift);
Tensor operator~() const;
Tensor& operator&=(const Tensor& other) const;
Tensor& operator|=(const Tensor& other) const;
Tensor& operator^=(const Tensor& other) const;

// Mathematical functions and activations
PULLBACK_BINARY(pow);
PULLBACK_BINARY(float_power);
PULLBACK_BOTH(sqrt);
PULLBACK_BOTH(rsqrt);
PULLBACK_BOTH(exp);
PULLBACK_BOTH(exp2);
PULLBACK_BOTH(expm1);
PULLBACK_BOTH(log);
PULLBACK_BOTH(log2);
PULLBACK_BOTH(log10);
PULLBACK_BOTH(log1p);
PULLBACK_BOTH(sin);
PULLBACK_BOTH(cos);
PULLBACK_BOTH(tan);
PULLBACK_BOTH(asin);
PULLBACK_BOTH(acos);
PULLBACK_BOTH(atan);
PULLBACK_BOTH(sinh);
PULLBACK_BOTH(cosh);
PULLBACK_BOTH(tanh);
PULLBACK_BOTH(asinh);
PULLBACK_BOTH(acosh);
PULLBACK_BOTH(atanh);
PULLBACK_BOTH(arcsin);
PULLBACK_BOTH(arccos);
PULLBACK_BOTH(arctan);
PULLBACK_BOTH(arcsinh);
PULLBACK_BOTH(arccosh);
PULLBACK_BOTH(arctanh);
PULLBACK_BOTH(sinc);
PULLBACK_BOTH(deg2rad);
PULLBACK_BOTH(rad2deg);
PULLBACK_BOTH(erf);
PULLBACK_BOTH(erfc);
PULLBACK_BOTH(erfinv);
PULLBACK_BOTH(lgamma);
PULLBACK_BOTH(i0);
PULLBACK_BOTH(igamma, const Tensor& other);
PULLBACK_BOTH(igammac, const Tensor& other);
PULLBACK_BOTH(digamma);
PULLBACK_BOTH(polygamma, int64_t order);
PULLBACK_BOTH(mvlgamma, int64_t p);
PULLBACK_BOTH(atan2, const Tensor& other);
PULLBACK_BOTH(arctan2, const Tensor& other);
PULLBACK_BOTH(hypot, const Tensor& other);
PULLBACK_BINARY(xlogy);
Tensor logaddexp(const Tensor& other) const;
Tensor logaddexp2(const Tensor& other) const;
PULLBACK_BOTH(logit, std::optional<double> eps = std::nullopt);
PULLBACK_BOTH(sigmoid);
PULLBACK_BOTH(relu);
Tensor prelu(const Tensor& weight) const;
Tensor hardshrink(const Scalar& lambda = 0.5) const;

// Complex numbers
Tensor angle() const;
Tensor conj() const;
PULLBACK_BOTH(conj_physical);
Tensor resolve_conj() const;
Tensor resolve_neg() const;
Tensor isreal() const;
Tensor stft(int64_t n_fft, std::optional<int64_t> hop_length = std::nullopt,
            std::optional<int64_t> win_length = std::nullopt, const std::optional<Tensor>& window = {},
            bool center = true, std::string_view pad_mode = "reflect", bool normalized = false,
            std::optional<bool> onesided = std::nullopt, std::optional<bool> return_complex = std::nullopt,
            std::optional<bool> align_to_window = std::nullopt) const;
Tensor stft(int64_t n_fft, std::optional<int64_t> hop_length, std::optional<int64_t> win_length,
            const std::optional<Tensor>& window, bool normalized, std::optional<bool> onesided,
            std::optional<bool> return_complex = std::nullopt) const;
Tensor istft(int64_t n_fft, std::optional<int64_t> hop_length = std::nullopt,
             std::optional<int64_t> win_length = std::nullopt, const std::optional<Tensor>& window = {},
             bool center = true, bool normalized = false, std::optional<bool> onesided = std::nullopt,
             std::optional<int64_t> length = std::nullopt, bool return_complex = false) const;

// Reductions and scans
Tensor sum(OptionalDtype dtype = std::nullopt) const;
Tensor sum(OptionalIntArrayRef dims, bool keepdim = false, OptionalDtype dtype = std::nullopt) const;
Tensor sum_to_size(IntArrayRef sizes) const;
Tensor nansum(OptionalIntArrayRef dims = std::nullopt, bool keepdim = false, OptionalDtype dtype = std::nullopt) const;
Tensor mean(OptionalDtype dtype = std::nullopt) const;
Tensor mean(OptionalIntArrayRef dims, bool keepdim = false, OptionalDtype dtype = std::nullopt) const;
Tensor nanmean(OptionalIntArrayRef dims = std::nullopt, bool keepdim = false, OptionalDtype dtype = std::nullopt) const;
Tensor prod(OptionalDtype dtype = std::nullopt) const;
Tensor prod(int64_t dim, bool keepdim = false, OptionalDtype dtype = std::nullopt) const;
Tensor max() const;
Tensor min() const;
Pair max(int64_t dim, bool keepdim = false) const;
Pair min(int64_t dim, bool keepdim = false) const;
Tensor amax(IntArrayRef dims = {}, bool keepdim = false) const;
Tensor amin(IntArrayRef dims = {}, bool keepdim = false) const;
Pair aminmax(std::optional<int64_t> dim = std::nullopt, bool keepdim = false) const;
Tensor argmax(std::optional<int64_t> dim = std::nullopt, bool keepdim = false) const;
Tensor argmin(std::optional<int64_t> dim = std::nullopt, bool keepdim = false) const;
Tensor all() const;
Tensor any() const;
Tensor all(int64_t dim, bool keepdim = false) const;
Tensor any(int64_t dim, bool keepdim = false) const;
Tensor all(OptionalIntArrayRef dims, bool keepdim = false) const;
Tensor any(OptionalIntArrayRef dims, bool keepdim = false) const;
Tensor count_nonzero(OptionalIntArrayRef dims = std::nullopt) const;
// A lone integer is a dimension; only a bool means `unbiased`.
#define PULLBACK_SPREAD(name)                                                                                         \
  Tensor name(bool unbiased = true) const;                                                                            \
  Tensor name(int dim) const;                                                                                         \
  Tensor name(int64_t dim) const;                                                                                     \
  Tensor name(OptionalIntArrayRef dims, bool unbiased, bool keepdim = false) const;                                   \
  Tensor name(OptionalIntArrayRef dims, const std::optional<Scalar>& correction = std::nullopt, bool keepdim = false) \
      const
PULLBACK_SPREAD(var);
PULLBACK_SPREAD(std);
Tensor cov(int64_t correction = 1, const std::optional<Tensor>& frequencies = {},
           const std::optional<Tensor>& importances = {}) const;
Tensor corrcoef() const;
Tensor norm(const Scalar& p = 2) const;
Tensor norm(const std::optional<Scalar>& p, ScalarType dtype) const;
Tensor norm(const std::optional<Scalar>& p, IntArrayRef dims, bool keepdim = false) const;
Tensor norm(const std::optional<Scalar>& p, IntArrayRef dims, bool keepdim, ScalarType dtype) const;
Tensor dist(const Tensor& other, const Scalar& p = 2) const;
PULLBACK_BOTH(renorm, const Scalar& p, int64_t dim, const Scalar& max_norm);
Tensor logsumexp(IntArrayRef dims, bool keepdim = false) const;
Tensor softmax(int64_t dim, OptionalDtype dtype = std::nullopt) const;
Tensor log_softmax(int64_t dim, OptionalDtype dtype = std::nullopt) const;
PULLBACK_BOTH(cumsum, int64_t dim, OptionalDtype dtype = std::nullopt);
PULLBACK_BOTH(cumprod, int64_t dim, OptionalDtype dtype = std::nullopt);
Pair cummax(int64_t dim) const;
Pair cummin(int64_t dim) const;
Tensor logcumsumexp(int64_t dim) const;
Tensor diff(int64_t n = 1, int64_t dim = -1, const std::optional<Tensor>& prepend = {},
            const std::optional<Tensor>& append = {}) const;

// Shapes and views
Tensor view(IntArrayRef sizes) const;
// Without this, `view({})` would mean a dtype.
[[gnu::always_inline]] Tensor view(std::initializer_list<int64_t> sizes) const { return view(IntArrayRef(sizes)); }
Tensor view(ScalarType dtype) const;
Tensor view_as(const Tensor& other) const;
Tensor reshape(IntArrayRef sizes) const;
Tensor reshape_as(const Tensor& other) const;
Tensor flatten(int64_t start_dim = 0, int64_t end_dim = -1) const;
Tensor unflatten(int64_t dim, IntArrayRef sizes) const;
Tensor ravel() const;
PULLBACK_BOTH(squeeze);
PULLBACK_BOTH(squeeze, int64_t dim);
PULLBACK_BOTH(squeeze, IntArrayRef dims);
PULLBACK_BOTH(unsqueeze, int64_t dim);
PULLBACK_BOTH(t);
PULLBACK_BOTH(transpose, int64_t dim0, int64_t dim1);
PULLBACK_BOTH(swapaxes, int64_t dim0, int64_t dim1);
PULLBACK_BOTH(swapdims, int64_t dim0, int64_t dim1);
Tensor mT() const;
Tensor mH() const;
Tensor matrix_H() const;
Tensor adjoint() const;
Tensor numpy_T() const;
Tensor permute(IntArrayRef dims) const;
Tensor movedim(IntArrayRef source, IntArrayRef destination) const;
Tensor moveaxis(IntArrayRef source, IntArrayRef destination) const;
Tensor expand(IntArrayRef sizes, bool implicit = false) const;
Tensor expand_as(const Tensor& other) const;
Tensor broadcast_to(IntArrayRef sizes) const;
Tensor select(int64_t dim, int64_t index) const;
Tensor slice(int64_t dim = 0, std::optional<int64_t> start = std::nullopt, std::optional<int64_t> end = std::nullopt,
             int64_t step = 1) const;
Tensor narrow(int64_t dim, int64_t start, int64_t length) const;
Tensor narrow_copy(int64_t dim, int64_t start, int64_t length) const;
Tensor diagonal(int64_t offset = 0, int64_t dim1 = 0, int64_t dim2 = 1) const;
Tensor unfold(int64_t dim, int64_t size, int64_t step) const;
PULLBACK_BOTH(as_strided, IntArrayRef sizes, IntArrayRef strides, std::optional<int64_t> offset = std::nullopt);
Tensor alias() const;
Tensor select_scatter(const Tensor& source, int64_t dim, int64_t index) const;
Tensor slice_scatter(const Tensor& source, int64_t dim = 0, std::optional<int64_t> start = std::nullopt,
                     std::optional<int64_t> end = std::nullopt, int64_t step = 1) const;
Tensor diagonal_scatter(const Tensor& source, int64_t offset = 0, int64_t dim1 = 0, int64_t dim2 = 1) const;
std::vector<Tensor> split(int64_t size, int64_t dim = 0) const;
std::vector<Tensor> split(IntArrayRef sizes, int64_t dim = 0) const;
std::vector<Tensor> split_with_sizes(IntArrayRef sizes, int64_t dim = 0) const;
std::vector<Tensor> tensor_split(int64_t sections, int64_t dim = 0) const;
std::vector<Tensor> tensor_split(IntArrayRef positions, int64_t dim = 0) const;
std::vector<Tensor> tensor_split(const Tensor& sections_or_positions, int64_t dim = 0) const;
std::vector<Tensor> hsplit(int64_t sections) const;
std::vector<Tensor> hsplit(IntArrayRef positions) const;
std::vector<Tensor> vsplit(int64_t sections) const;
std::vector<Tensor> vsplit(IntArrayRef positions) const;
std::vector<Tensor> dsplit(int64_t sections) const;
std::vector<Tensor> dsplit(IntArrayRef positions) const;
std::vector<Tensor> chunk(int64_t chunks, int64_t dim = 0) const;
std::vector<Tensor> unbind(int64_t dim = 0) const;
Tensor repeat(IntArrayRef repeats) const;
Tensor tile(IntArrayRef repeats) const;
Tensor flip(IntArrayRef dims) const;
Tensor fliplr() const;
Tensor flipud() const;
Tensor roll(IntArrayRef shifts, IntArrayRef dims = {}) const;
Tensor rot90(int64_t k = 1, IntArrayRef dims = {0, 1}) const;
PULLBACK_BOTH(tril, int64_t diagonal = 0);
PULLBACK_BOTH(triu, int64_t diagonal = 0);
Tensor diag(int64_t diagonal = 0) const;
Tensor diagflat(int64_t offset = 0) const;
Tensor diag_embed(int64_t offset = 0, int64_t dim1 = -2, int64_t dim2 = -1) const;
Tensor& fill_diagonal_(const Scalar& value, bool wrap = false) const;

// Factories and random numbers
Tensor new_empty(IntArrayRef sizes, TensorOptions options = {}) const;
Tensor new_empty_strided(IntArrayRef sizes, IntArrayRef strides, TensorOptions options = {}) const;
Tensor new_zeros(IntArrayRef sizes, TensorOptions options = {}) const;
Tensor new_ones(IntArrayRef sizes, TensorOptions options = {}) const;
Tensor new_full(IntArrayRef sizes, const Scalar& value, TensorOptions options = {}) const;
Tensor& uniform_(double from = 0, double to = 1, OptionalGenerator generator = std::nullopt) const;
Tensor& normal_(double mean = 0, double deviation = 1, OptionalGenerator generator = std::nullopt) const;
Tensor& log_normal_(double mean = 1, double deviation = 2, OptionalGenerator generator = std::nullopt) const;
Tensor& exponential_(double rate = 1, OptionalGenerator generator = std::nullopt) const;
Tensor& cauchy_(double median = 0, double sigma = 1, OptionalGenerator generator = std::nullopt) const;
Tensor& geometric_(double p, OptionalGenerator generator = std::nullopt) const;
Tensor& random_(OptionalGenerator generator = std::nullopt) const;
Tensor& random_(int64_t to, OptionalGenerator generator = std::nullopt) const;
Tensor& random_(int64_t from, std::optional<int64_t> to, OptionalGenerator generator = std::nullopt) const;
Tensor bernoulli(OptionalGenerator generator = std::nullopt) const;
Tensor bernoulli(double p, OptionalGenerator generator = std::nullopt) const;
Tensor& bernoulli_(double p = 0.5, OptionalGenerator generator = std::nullopt) const;
Tensor& bernoulli_(const Tensor& p, OptionalGenerator generator = std::nullopt) const;
Tensor multinomial(int64_t samples, bool replacement = false, OptionalGenerator generator = std::nullopt) const;

// Indexing and sorting
Tensor operator[](const Scalar& index) const;
Tensor operator[](const Tensor& index) const;
Tensor index(ArrayRef<indexing::TensorIndex> indices) const;
Tensor index_put(ArrayRef<indexing::TensorIndex> indices, const Tensor& values, bool accumulate = false) const;
Tensor& index_put_(ArrayRef<indexing::TensorIndex> indices, const Tensor& values, bool accumulate = false) const;
Tensor& index_put_(ArrayRef<indexing::TensorIndex> indices, const Scalar& value) const;
// With a list of optional tensors. As templates they leave braces to the forms above.
template <class T>
Tensor index(const List<T>& indices) const;
template <class T>
Tensor index_put(const List<T>& indices, const Tensor& values, bool accumulate = false) const;
template <class T>
Tensor& index_put_(const List<T>& indices, const Tensor& values, bool accumulate = false) const;
Tensor index_select(int64_t dim, const Tensor& index) const;
PULLBACK_BOTH(index_add, int64_t dim, const Tensor& index, const Tensor& source, const Scalar& alpha = 1);
PULLBACK_BOTH(index_copy, int64_t dim, const Tensor& index, const Tensor& source);
PULLBACK_BOTH(index_fill, int64_t dim, const Tensor& index, const Scalar& value);
PULLBACK_BOTH(index_fill, int64_t dim, const Tensor& index, const Tensor& value);
PULLBACK_BOTH(index_reduce, int64_t dim, const Tensor& index, const Tensor& source, std::string_view reduce,
              bool include_self = true);
Tensor gather(int64_t dim, const Tensor& index, bool sparse_grad = false) const;
PULLBACK_BOTH(scatter, int64_t dim, const Tensor& index, const Tensor& source);
PULLBACK_BOTH(scatter, int64_t dim, const Tensor& index, const Scalar& value);
PULLBACK_BOTH(scatter, int64_t dim, const Tensor& index, const Tensor& source, std::string_view reduce);
PULLBACK_BOTH(scatter, int64_t dim, const Tensor& index, const Scalar& value, std::string_view reduce);
PULLBACK_BOTH(scatter_add, int64_t dim, const Tensor& index, const Tensor& source);
PULLBACK_BOTH(scatter_reduce, int64_t dim, const Tensor& index, const Tensor& source, std::string_view reduce,
              bool include_self = true);
Tensor take(const Tensor& index) const;
Tensor take_along_dim(const Tensor& index, std::optional<int64_t> dim = std::nullopt) const;
PULLBACK_BOTH(put, const Tensor& index, const Tensor& source, bool accumulate = false);
Tensor masked_select(const Tensor& mask) const;
PULLBACK_BOTH(masked_scatter, const Tensor& mask, const Tensor& source);
Tensor nonzero() const;
std::vector<Tensor> nonzero_numpy() const;
Tensor argwhere() const;
Tensor repeat_interleave(int64_t repeats, std::optional<int64_t> dim = std::nullopt,
                         std::optional<int64_t> output_size = std::nullopt) const;
Tensor repeat_interleave(const Tensor& repeats, std::optional<int64_t> dim = std::nullopt,
                         std::optional<int64_t> output_size = std::nullopt) const;
Pair sort(int64_t dim = -1, bool descending = false) const;
Pair sort(std::optional<bool> stable, int64_t dim = -1, bool descending = false) const;
Tensor argsort(int64_t dim = -1, bool descending = false) const;
Tensor argsort(bool stable, int64_t dim = -1, bool descending = false) const;
Tensor msort() const;
Pair topk(int64_t k, int64_t dim = -1, bool largest = true, bool sorted = true) const;
Pair kthvalue(int64_t k, int64_t dim = -1, bool keepdim = false) const;
Tensor median() const;
Pair median(int64_t dim, bool keepdim = false) const;
Tensor nanmedian() const;
Pair nanmedian(int64_t dim, bool keepdim = false) const;
Pair mode(int64_t dim = -1, bool keepdim = false) const;
Tensor quantile(double q, std::optional<int64_t> dim = std::nullopt, bool keepdim = false,
                std::string_view interpolation = "linear") const;
Tensor quantile(const Tensor& q, std::optional<int64_t> dim = std::nullopt, bool keepdim = false,
                std::string_view interpolation = "linear") const;
Tensor nanquantile(double q, std::optional<int64_t> dim = std::nullopt, bool keepdim = false,
                   std::string_view interpolation = "linear") const;
Tensor nanquantile(const Tensor& q, std::optional<int64_t> dim = std::nullopt, bool keepdim = false,
                   std::string_view interpolation = "linear") const;
Tensor bincount(const std::optional<Tensor>& weights = {}, int64_t minlength = 0) const;
Tensor histc(int64_t bins = 100, const Scalar& min = 0, const Scalar& max = 0) const;
Pair histogram(const Tensor& edges, const std::optional<Tensor>& weight = {}, bool density = false) const;
Pair histogram(int64_t bins = 100, std::optional<ArrayRef<double>> range = std::nullopt,
               const std::optional<Tensor>& weight = {}, bool density = false) const;

// Products and linear algebra
Tensor mm(const Tensor& other) const;
Tensor bmm(const Tensor& other) const;
Tensor mv(const Tensor& vector) const;
Tensor matmul(const Tensor& other) const;
Tensor dot(const Tensor& other) const;
Tensor vdot(const Tensor& other) const;
Tensor inner(const Tensor& other) const;
Tensor outer(const Tensor& other) const;
Tensor ger(const Tensor& other) const;
Tensor kron(const Tensor& other) const;
Tensor cross(const Tensor& other, std::optional<int64_t> dim = std::nullopt) const;
PULLBACK_BOTH(addmm, const Tensor& a, const Tensor& b, const Scalar& beta = 1, const Scalar& alpha = 1);
PULLBACK_BOTH(addmv, const Tensor& a, const Tensor& b, const Scalar& beta = 1, const Scalar& alpha = 1);
PULLBACK_BOTH(addr, const Tensor& a, const Tensor& b, const Scalar& beta = 1, const Scalar& alpha = 1);
PULLBACK_BOTH(addbmm, const Tensor& a, const Tensor& b, const Scalar& beta = 1, const Scalar& alpha = 1);
PULLBACK_BOTH(baddbmm, const Tensor& a, const Tensor& b, const Scalar& beta = 1, const Scalar& alpha = 1);
Tensor trace() const;
Tensor matrix_power(int64_t n) const;
Tensor matrix_exp() const;
Tensor inverse() const;
Tensor pinverse(double rcond = 1e-15) const;
Tensor det() const;
Tensor logdet() const;
Pair slogdet() const;
Tensor lu_solve(const Tensor& lu, const Tensor& pivots) const;
Tensor cholesky(bool upper = false) const;
Tensor cholesky_solve(const Tensor& factor, bool upper = false) const;
Tensor cholesky_inverse(bool upper = false) const;
Pair triangular_solve(const Tensor& matrix, bool upper = true, bool transpose = false,
                      bool unitriangular = false) const;
Pair qr(bool some = true) const;
std::tuple<Tensor, Tensor, Tensor> svd(bool some = true, bool compute_uv = true) const;

#undef PULLBACK_PYTHON_OPERATOR
#undef PULLBACK_SPREAD
#undef PULLBACK_BINARY
#undef PULLBACK_BOTH
