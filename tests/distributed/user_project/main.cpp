#include <pullback/distributed/distributed.h>
#include <pullback/ops/factories.h>

#include <cstdio>

int main() {
  const auto world = pullback::distributed::init();
  std::printf("the ranks add up to %d\n", world.all_reduce(pullback::full({}, world.rank())).item<int>());
}
