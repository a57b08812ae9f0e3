#include "mpi/roll_call.h"

#include <algorithm>
#include <thread>

namespace pullback::distributed {
namespace {

constexpr int kQuestion = 1, kAnswer = 2;

}  // namespace

void RollCall::send(int rank, int tag, std::string text) {
  const std::string& kept = sent_.emplace_back(std::move(text));
  MPI_Request request;
  if (MPI_Isend(kept.data(), static_cast<int>(kept.size()), MPI_CHAR, rank, tag, communicator_, &request) ==
      MPI_SUCCESS)
    MPI_Request_free(&request);
}

std::optional<RollCall::Letter> RollCall::receive(int tag) {
  int arrived = 0, length = 0;
  MPI_Status status;
  if (MPI_Iprobe(MPI_ANY_SOURCE, tag, communicator_, &arrived, &status) != MPI_SUCCESS || !arrived) return std::nullopt;
  MPI_Get_count(&status, MPI_CHAR, &length);
  Letter letter{status.MPI_SOURCE, std::string(length, '\0')};
  MPI_Recv(letter.text.data(), length, MPI_CHAR, letter.sender, tag, communicator_, MPI_STATUS_IGNORE);
  return letter;
}

void RollCall::answer(Whereabouts own) {
  while (const auto question = receive(kQuestion)) send(question->sender, kAnswer, own());
}

std::vector<std::optional<std::string>> RollCall::ask(Whereabouts own, std::chrono::milliseconds patience) {
  int size = 0;
  MPI_Comm_size(communicator_, &size);
  for (int rank = 0; rank < size; ++rank) send(rank, kQuestion, "");
  std::vector<std::optional<std::string>> answers(size);
  constexpr std::chrono::milliseconds kPause(5);
  for (; patience.count() > 0 && std::count(answers.begin(), answers.end(), std::nullopt) > 0; patience -= kPause) {
    answer(own);
    while (auto letter = receive(kAnswer)) answers[letter->sender] = std::move(letter->text);
    std::this_thread::sleep_for(kPause);
  }
  return answers;
}

}  // namespace pullback::distributed
