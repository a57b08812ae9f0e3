// job SCENARIO [ARGUMENTS...]: whole jobs, most of which end badly. The scripts beside this file judge how.
#include <mpi.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <map>
#include <thread>

#include "pullback/distributed/distributed.h"
#include "pullback/pullback.h"

using namespace pullback;
using namespace std::chrono_literals;
using Arguments = std::vector<std::string>;

namespace {

// The time-out is short only once the ranks have met, since starting may take long on a busy machine.
distributed::ProcessGroup join(std::chrono::milliseconds timeout = 5min) {
  const auto world = distributed::init();
  world.barrier();
  world.set_timeout(timeout);
  return world;
}

struct Ramps : data::Dataset<Ramps> {
  data::Example<> get(size_t index) override {
    const Tensor x = (arange(8, kDouble) * (index + 1.0)).sin() + randn({8}, kDouble) / 100;
    return {x, x.flip(0)};
  }
  std::optional<size_t> size() const override { return 240; }
};

// train CHECKPOINT [STEP COMMAND]: 50 steps, from the checkpoint if there is one. After STEP the last rank runs the
// shell's COMMAND, in which $PPID is that rank.
void train(const Arguments& arguments) {
  const auto world = join();
  manual_seed(world.rank());
  nn::Sequential net(nn::Linear(8, 300), nn::Tanh(), nn::Linear(300, 300), nn::Tanh(), nn::Linear(300, 8));
  net->to(kDouble);
  distributed::DistributedDataParallel model(net, world);
  optim::SGD optimizer(model->parameters(), optim::SGDOptions(0.05).momentum(0.9));
  const auto loader =
      data::make_data_loader(Ramps().map(data::transforms::Stack<>()), distributed::RandomSampler(240, world), 12);
  int step = 0;
  serialize::Checkpoint run;
  run.add("model", model).add("optimizer", optimizer).add("loader", *loader).add("step", step);
  if (access(arguments.at(0).c_str(), F_OK) == 0) distributed::load(run, arguments[0], world);
  const int first_step = step, last_step = arguments.size() > 1 ? std::stoi(arguments[1]) : -1;

  while (step < 50)
    for (const data::Example<>& batch : *loader) {
      optimizer.zero_grad();
      mse_loss(model(batch.data), batch.target).backward();
      optimizer.step();
      if (++step == 50) break;
      if (step == 25) distributed::save(run, arguments[0], world);
      if (step != last_step) continue;
      world.set_timeout(3s);
      if (world.rank() == world.size() - 1 && std::system(arguments.at(2).c_str()) != 0) world.abort("no command");
    }
  const Tensor sums = world.all_gather(nn::utils::parameters_to_vector(model->parameters()).detach().abs().sum());
  if (world.rank() > 0) return;
  std::printf("from step %d, %d of %d ranks here, %s: %.17g\n", first_step, world.local_size(), world.size(),
              (sums == sums[0]).all().item<bool>() ? "equal" : "unequal", sums[0].item<double>());
}

// The last rank does `action` while the others wait for it.
void leave_the_others_waiting(FunctionRef<void()> action, std::chrono::milliseconds timeout = 5min) {
  const auto world = join(timeout);
  if (world.rank() == world.size() - 1) return action();
  world.all_reduce(ones({3}));  // vain wait
}

void bad_product() { ones({2, 3}).mm(ones({2, 3})); }  // bad product

void use_own_mpi(const Arguments& arguments) {
  int provided = 0, rank = 0, finalized = 0;
  MPI_Init_thread(nullptr, nullptr, arguments.at(0) == "multiple" ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const auto world = join();
  distributed::DistributedDataParallel model(nn::Linear(1, 1), world);
  model->to(Device("sim"));
  // The library's messages must not be taken for the user's.
  int received = -1, sum = 0;
  MPI_Request request;
  MPI_Irecv(&received, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &request);
  model(full({1}, 2.0 * rank, Device("sim"))).backward();
  MPI_Send(&rank, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Allreduce(&received, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  MPI_Finalize();
  MPI_Finalized(&finalized);
  std::printf("gradient %g, sum %d, finalized %d\n", model->weight.grad().item<double>(), sum, finalized);
  try {
    world.barrier();
  } catch (const DistributedError& error) {
    std::puts(error.what());
  }
}

void fork_a_child(const Arguments&) {
  const auto world = join();
  if (fork() == 0) std::exit(3);
  int status = 0;
  wait(&status);
  world.barrier();
  std::printf("the child's status is %d\n", WEXITSTATUS(status));
}

void join_late(const Arguments&) {
  if (std::getenv("OMPI_COMM_WORLD_RANK") == std::string("1")) std::this_thread::sleep_for(1h);
  distributed::init(500ms);  // lonely start
}

const std::map<std::string, void (*)(const Arguments&)> kScenarios{
    {"train", train},
    {"own_mpi", use_own_mpi},
    {"fork", fork_a_child},
    {"late", join_late},
    {"threads", [](const Arguments&) { join(), std::printf("%d threads\n", get_num_threads()); }},
    {"caught", [](const Arguments&) { leave_the_others_waiting([] { bad_product(); }); }},
    {"uncaught", [](const Arguments&) { leave_the_others_waiting([] { std::thread(bad_product).join(); }); }},
    {"abort", [](const Arguments&) { leave_the_others_waiting([] { distributed::init().abort("out of luck"); }); }},
    {"return", [](const Arguments&) { leave_the_others_waiting([] {}); }},
    {"sleep", [](const Arguments&) { leave_the_others_waiting([] { std::this_thread::sleep_for(1h); }, 1s); }},
    {"stop", [](const Arguments&) { leave_the_others_waiting([] { std::raise(SIGSTOP); }, 1s); }},
};

}  // namespace

int main(int argc, char** argv) try {
  kScenarios.at(argc > 1 ? argv[1] : "")({argv + 2, argv + argc});
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
