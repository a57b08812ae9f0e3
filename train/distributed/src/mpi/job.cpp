// Ties the session to the life of the process.
#include <unistd.h>

#include <cstdlib>
#include <exception>

#include "mpi/session.h"

namespace pullback::distributed {
namespace {

using Mode = Session::Mode;

Session* session = nullptr;
pid_t owner = 0;  // A forked child inherits the handlers below, and is no rank.
std::terminate_handler earlier_terminate = nullptr;

// Empty if there is no job to join.
std::optional<Mode> choose_mode() {
  int initialized = 0, finalized = 0, level = 0, is_main = 0;
  MPI_Initialized(&initialized);
  MPI_Finalized(&finalized);
  PULLBACK_CHECK(!finalized, DistributedError, "MPI has been finalised, and cannot start again.");
  if (!initialized) return was_launched() ? std::optional(Mode::Owning) : std::nullopt;
  MPI_Query_thread(&level);
  MPI_Is_thread_main(&is_main);
  if (level == MPI_THREAD_MULTIPLE) return Mode::Sharing;
  PULLBACK_CHECK(is_main, DistributedError,
                 "MPI was initialised on another thread, and without MPI_THREAD_MULTIPLE. Call init() on that thread.");
  return Mode::Guest;
}

void leave_at_exit(int status, void*) {
  if (getpid() != owner) return;
  session->leave(status & 0xff);
  session->close();
}

// A user who owns MPI and exits without finalising it has failed, and the launcher ends the job.
void close_at_exit() {
  if (getpid() == owner) session->close();
}

// MPI_Finalize starts by deleting the attributes of MPI_COMM_SELF.
void leave_at_finalize() {
  const auto leave = [](MPI_Comm, int, void*, void*) {
    session->leave(0);
    session->close();
    return MPI_SUCCESS;
  };
  int key = 0;
  PULLBACK_MPI(MPI_Comm_create_keyval, MPI_COMM_NULL_COPY_FN, leave, &key, nullptr);
  PULLBACK_MPI(MPI_Comm_set_attr, MPI_COMM_SELF, key, nullptr);
}

[[noreturn]] void end_job_on_exception() {
  try {
    if (getpid() == owner && std::current_exception()) throw;
  } catch (const std::exception& error) {
    session->end_job(error.what());
  } catch (...) {
    session->end_job("it threw something that is not a std::exception.");
  }
  earlier_terminate();
  std::abort();
}

}  // namespace

Transport* join_job(std::chrono::milliseconds timeout) {
  const std::optional<Mode> mode = choose_mode();
  if (!mode) return nullptr;
  session = new Session(*mode, timeout);
  owner = getpid();
  if (mode == Mode::Owning) {
    on_exit(leave_at_exit, nullptr);
  } else {
    leave_at_finalize();
    std::atexit(close_at_exit);
  }
  earlier_terminate = std::set_terminate(end_job_on_exception);
  return session;
}

}  // namespace pullback::distributed
