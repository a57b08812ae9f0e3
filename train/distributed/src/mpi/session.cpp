#include "mpi/session.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "mpi/cores.h"
#include "mpi/reports.h"
#include "pullback/core/internal/entry.h"

namespace pullback::distributed {
namespace {

using namespace std::chrono_literals;

constexpr auto kTick = 100ms;           // How often an idle driver looks for a roll call.
constexpr auto kRollCallPatience = 2s;  // Also how long a rank that has failed waits for the others to fail as well.
constexpr auto kDriverPatience = 8s;    // How long the driver has to end the job, before another thread does.

Instant now() { return Instant::clock::now(); }

// Time is counted in ticks, so that a job that is suspended and continued does not time out.
bool keep_trying(Session::Duration timeout, FunctionRef<bool(Instant deadline)> succeeds_by) {
  for (; timeout > 0ms; timeout -= kTick)
    if (succeeds_by(now() + std::min(timeout, kTick))) return true;
  return false;
}

MPI_Comm private_copy_of_world() {
  MPI_Comm copy;
  PULLBACK_MPI(MPI_Comm_dup, MPI_COMM_WORLD, &copy);
  PULLBACK_MPI(MPI_Comm_set_errhandler, copy, MPI_ERRORS_RETURN);
  return copy;
}

}  // namespace

Session::Session(Mode mode, Duration timeout) : mode_(mode) {
  if (mode == Mode::Guest) {
    driver_ = std::this_thread::get_id();
    connect();
    return;
  }
  Collective startup;
  thread_ = std::thread([this, &startup] { serve(startup); });
  if (wait_for(startup, timeout)) return;
  std::fprintf(stderr, "%s\n",
               DistributedError(message("the other ranks have not joined within {} s.", timeout / 1.0s)).what());
  std::_Exit(1);
}

// Any thread

void Session::submit(std::shared_ptr<Channel> channel, std::shared_ptr<Collective> collective) {
  {
    const std::lock_guard lock(mutex_);
    PULLBACK_CHECK(!closed_, DistributedError, "MPI has been finalised, so the group has ended.");
    latest_call_ = collective->site;
    // A guest has no thread of its own to watch what is in flight.
    collective->host_waits_for_end = mode_ == Mode::Guest;
    inbox_.emplace_back(std::move(channel), std::move(collective));
  }
  drives() ? step() : driver_is_needed_.notify_one();
}

bool Session::has_finished(const Collective& collective) {
  if (drives()) step();
  return collective.finished;
}

void Session::await(const Collective& collective, Duration timeout) {
  PULLBACK_CHECK(mode_ != Mode::Guest || drives(), DistributedError,
                 "only the thread that initialised MPI may wait for a collective, and this is another, such as a "
                 "device's worker in backward. Initialise MPI with MPI_THREAD_MULTIPLE, or leave it to init().");
  if (!wait_for(collective, timeout)) give_up_on(collective, timeout);
}

void Session::give_up_on(const Collective& collective, Duration timeout) {
  end({message("it has waited {} s for the other ranks, where it {}.", timeout / 1.0s,
               headline_of(collective.statement, collective.site)),
       1, true});
}

bool Session::wait_for(const Collective& collective, Duration timeout) {
  std::unique_lock lock(mutex_);
  awaited_.push_back(&collective);
  driver_is_needed_.notify_one();
  const bool finished = keep_trying(timeout, [&](Instant deadline) {
    if (!drives()) return something_finished_.wait_until(lock, deadline, [&] { return collective.finished.load(); });
    while (!collective.finished && now() < deadline) {
      const auto rest = pause();
      lock.unlock();
      rest > 0us ? std::this_thread::sleep_for(rest) : std::this_thread::yield();
      step();
      lock.lock();
    }
    return collective.finished.load();
  });
  if (finished) awaited_.erase(std::find(awaited_.begin(), awaited_.end(), &collective));
  return finished;
}

void Session::leave(int exit_status) {
  for (bool everyone_is_leaving = false; !everyone_is_leaving;) {
    const auto farewell = std::make_shared<Collective>();
    farewell->statement = "has come to the end of its program";
    submit(world_, farewell);
    // After a success there is no time-out: one rank may well have work left that needs no other.
    everyone_is_leaving =
        wait_for(*farewell, exit_status == 0 ? Duration::max() : kRollCallPatience) && farewell->disagreement.empty();
    if (!everyone_is_leaving && exit_status != 0)
      end({message("it exits with status {}.", exit_status), exit_status, false});
  }
}

void Session::close() {
  {
    const std::lock_guard lock(mutex_);
    closed_ = true;
  }
  driver_is_needed_.notify_one();
  if (thread_.joinable() && !drives()) thread_.join();
}

void Session::end(const Ending& ending) {
  std::unique_lock lock(mutex_);
  const bool open = !closed_;
  if (!ending_) ending_ = ending;
  lock.unlock();
  if (open && drives()) {
    const auto own = [this] { return whereabouts(); };
    announce(ending.reason + (ending.calls_roll ? list_answers(roll_call_->ask(own, kRollCallPatience)) : ""));
    MPI_Abort(MPI_COMM_WORLD, ending.status);
  } else if (open && mode_ != Mode::Guest) {
    driver_is_needed_.notify_one();
    std::this_thread::sleep_for(kDriverPatience);
  }
  // The launcher ends the job when a rank dies.
  announce(ending.reason);
  std::_Exit(ending.status);
}

void Session::announce(const std::string& reason) {
  if (announced_.exchange(true)) return;
  std::fflush(stdout);
  std::fputs(message("rank {} ends the job: {}\n", membership_.rank, reason).c_str(), stderr);
}

std::string Session::whereabouts() {
  const std::lock_guard lock(mutex_);
  if (!awaited_.empty()) return message("waiting where it {}", headline_of(awaited_[0]->statement, awaited_[0]->site));
  if (!latest_call_.address) return "busy, and has called no collective";
  return message("busy since the collective at {}", latest_call_.location());
}

// The driver

void Session::serve(Collective& startup) {
  driver_ = std::this_thread::get_id();
  try {
    connect();
  } catch (const std::exception& error) {
    end_job(error.what());
  }
  std::unique_lock lock(mutex_);
  startup.finished = true;
  something_finished_.notify_all();
  while (!closed_) {
    if (ending_) lock.unlock(), end(*ending_);
    const auto rest = inbox_.empty() ? pause() : 0us;
    const bool spins = inbox_.empty() && rest == 0us;
    if (rest > 0us) driver_is_needed_.wait_for(lock, rest);
    lock.unlock();
    if (spins) std::this_thread::yield();
    step();
    lock.lock();
  }
  lock.unlock();
  if (mode_ == Mode::Owning) MPI_Finalize();
}

void Session::connect() {
  int provided = 0;
  if (mode_ == Mode::Owning) PULLBACK_MPI(MPI_Init_thread, nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
  const MPI_Comm all = private_copy_of_world();
  MPI_Comm host;
  PULLBACK_MPI(MPI_Comm_rank, all, &membership_.rank);
  PULLBACK_MPI(MPI_Comm_size, all, &membership_.size);
  PULLBACK_MPI(MPI_Comm_split_type, all, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
  PULLBACK_MPI(MPI_Comm_rank, host, &membership_.local_rank);
  PULLBACK_MPI(MPI_Comm_size, host, &membership_.local_size);
  share_cores(host);
  PULLBACK_MPI(MPI_Comm_free, &host);
  roll_call_.emplace(private_copy_of_world());
  world_ = channels_.emplace_back(std::make_shared<Channel>(all));
}

void Session::step() noexcept try {
  std::unique_lock lock(mutex_);
  if (closed_) return;
  for (auto& [channel, collective] : inbox_) {
    if (collective->kind == Collective::Kind::Duplicate)
      collective->duplicate = channels_.emplace_back(std::make_shared<Channel>());
    channel->push(std::move(collective));
  }
  inbox_.clear();
  lock.unlock();

  const Instant start = now();
  bool moved = false, transferring = false;
  for (const auto& channel : channels_) {
    moved |= channel->advance();
    transferring |= channel->is_moving_data();
  }
  std::erase_if(channels_, [](const auto& channel) { return channel.use_count() == 1 && channel->is_idle(); });
  busy_ = std::any_of(channels_.begin(), channels_.end(), [](const auto& channel) { return !channel->is_idle(); });
  const Instant stop = now();
  // MPI does not say when a transfer has got on, but a poll that finds nothing to do is far quicker than this.
  if (moved || (transferring && stop - start > 100us)) last_progress_ = stop;
  if (moved) {
    lock.lock();
    const bool wakes =
        std::any_of(awaited_.begin(), awaited_.end(), [](auto* awaited) { return awaited->finished.load(); });
    lock.unlock();
    if (wakes) something_finished_.notify_all();
  }
  if (stop - last_answer_ < kTick) return;
  last_answer_ = stop;
  roll_call_->answer([this] { return whereabouts(); });
  for (const auto& channel : channels_)
    if (const Collective* overdue = channel->overdue_after(kTick)) give_up_on(*overdue, overdue->timeout);
} catch (const std::exception& error) {
  end_job(error.what());
}

// The longer nothing has happened, the less often the driver looks: it shares its core with backward, or with a rank
// that it is waiting for. Zero means that it only yields.
std::chrono::microseconds Session::pause() const {
  if (!busy_) return kTick;
  const auto quiet = std::chrono::duration_cast<std::chrono::microseconds>(now() - last_progress_);
  if (awaited_.empty()) return std::clamp(quiet, 50us, 2000us);
  return quiet < 300us ? 0us : std::min(quiet / 8, quiet < 1s ? 500us : 5000us);
}

}  // namespace pullback::distributed
