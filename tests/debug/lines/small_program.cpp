// For the tools that work on a program from outside: environment variables and gdb.

#include <cstdio>

#include "pullback/ops/factories.h"

int main() try {
  const pullback::Tensor table = pullback::arange(-1.0, 5.0).view({2, 3}).t().requires_grad_(), none;
  table.log().sum().backward();
} catch (const pullback::Error& error) {
  std::puts(error.what());
}
