#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "mpi/channel.h"
#include "mpi/roll_call.h"
#include "transport.h"

namespace pullback::distributed {

/// The process's use of MPI. One thread, the driver, makes every call of it; the others leave collectives in an inbox.
/// MPI moves data only while it is being called, so the driver is a thread of our own wherever that is allowed.
class Session final : public Transport {
 public:
  using Duration = std::chrono::milliseconds;

  enum class Mode {
    Owning,   ///< Our thread initialises MPI, drives it and finalises it.
    Sharing,  ///< The user's MPI may be called from any thread, and ours drives.
    Guest,    ///< It may not. The thread that made the session drives, whenever it submits or waits.
  };

  Session(Mode mode, Duration timeout);

  Membership membership() const override { return membership_; }
  std::shared_ptr<Channel> world() const override { return world_; }
  void submit(std::shared_ptr<Channel> channel, std::shared_ptr<Collective> collective) override;
  bool has_finished(const Collective& collective) override;
  void await(const Collective& collective, Duration timeout) override;
  void end_job(const std::string& reason) override { end({reason, 1, false}); }

  /// Tells the other ranks that this one is done, so that none waits for it, and waits until they are too. A rank that
  /// has failed gives them only a moment, and then ends the job.
  void leave(int exit_status);
  /// No call of MPI follows.
  void close();

 private:
  struct Ending {
    std::string reason;
    int status;
    bool calls_roll;
  };

  // Any thread
  bool drives() const { return std::this_thread::get_id() == driver_; }
  bool wait_for(const Collective& collective, Duration timeout);
  [[noreturn]] void give_up_on(const Collective& collective, Duration timeout);
  [[noreturn]] void end(const Ending& ending);
  void announce(const std::string& reason);
  std::string whereabouts();

  // The driver
  void serve(Collective& startup);
  void connect();
  void step() noexcept;
  std::chrono::microseconds pause() const;

  const Mode mode_;
  Membership membership_;
  std::shared_ptr<Channel> world_;
  std::thread thread_;
  std::atomic<std::thread::id> driver_;
  std::atomic<bool> announced_{false};

  std::mutex mutex_;  // Guards this group.
  std::condition_variable driver_is_needed_, something_finished_;
  std::vector<std::pair<std::shared_ptr<Channel>, std::shared_ptr<Collective>>> inbox_;
  std::vector<const Collective*> awaited_;
  CallSite latest_call_;
  std::optional<Ending> ending_;
  bool closed_ = false;

  // The driver's own.
  std::vector<std::shared_ptr<Channel>> channels_;
  std::optional<RollCall> roll_call_;
  bool busy_ = false;
  Instant last_progress_, last_answer_;
};

}  // namespace pullback::distributed
