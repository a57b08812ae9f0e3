#include <array>
#include <cmath>
#include <cstring>

#include "pullback/train/log/progress_bar.h"
#include "pullback/train/log/writers.h"
#include "support/folder.h"
#include "support/standard_error.h"
#include "support/testing.h"

using namespace pullback;
using namespace pullback::logging;
using namespace testing;
using namespace std::string_literals;

namespace {

std::string bytes_of(const Values& values) { return {reinterpret_cast<const char*>(values.data()), 8 * values.size()}; }

// A record is a length, its checksum, that many bytes, and their checksum.
std::vector<std::string> records_of(std::string file) {
  std::vector<std::string> records;
  for (uint64_t length = 0; file.size() >= 16; file.erase(0, 16 + length)) {
    std::memcpy(&length, file.data(), 8);
    records.push_back(file.substr(12, length));
  }
  REQUIRE(file.empty());
  return records;
}

}  // namespace

TEST_CASE("a progress bar writes plain lines off a terminal") {
  std::ostringstream out;
  {
    ProgressBar bar(ProgressBarOptions(40).initial(10).label("epoch\x1b 1").unit("images").stream(&out).interval(0));
    bar.advance(10, {{"loss", NAN}});
    bar.advance(10, {{"loss", 0.25}});
    CHECK(mentions(out.str(),
                   {"epoch  1  50%  20/40  loss nan", "epoch  1  75%  30/40  loss 0.2500", "images/s", " left\n"}));
    CHECK_REFUSED(bar.advance(-1), ValueError, "-1");
  }
  const std::string text = out.str();
  CHECK((std::count(text.begin(), text.end(), '\n') == 3 && text.find_first_of("\r\x1b") == std::string::npos));
}

TEST_CASE("a progress bar redraws one line that fits") {
  std::ostringstream out, long_out;
  ProgressBar bar(ProgressBarOptions(4).stream(&out).redraw(true).interval(0));
  bar.advance(2);
  CHECK(mentions(out.str(), {"\r  0% ░", "\r 50% █", "█░"}));
  bar.finish();
  bar.finish();
  CHECK(out.str().find('\n') == out.str().size() - 1);
  const ProgressBar long_bar(ProgressBarOptions(0).label(std::string(200, 'x')).stream(&long_out).redraw(true));
  CHECK(long_out.str() == "\r" + std::string(79, 'x') + "\x1b[K");
}

TEST_CASE("CSV keeps numbers exact and text as text, and appends under the same columns") {
  const Folder folder;
  const std::string path = folder / "log.csv";
  CsvWriter table(path, {"step", "loss, mean", "note"});
  table.add_row({1, 0.1F, "say \"hi\"\n"});
  table.add_row({-2, constant({1.0 / 3}), "=SUM(A1)"});
  CHECK_REFUSED(table.add_row({1, 2}), ValueError, "2 cells", "3 columns");
  CsvWriter(path, {"step", "loss, mean", "note"}, true).add_row({3, NAN, ""});
  CHECK_REFUSED(CsvWriter(path, {"step", "loss"}, true), FileError, "columns");
  CHECK(read_file(path) ==
        "step,\"loss, mean\",note\n1,0.1,\"say \"\"hi\"\"\n\"\n-2,0.3333333333333333,'=SUM(A1)\n3,nan,\"\"\n");
  CHECK_REFUSED(CsvWriter(folder / "absent/log.csv", {"step"}), FileError, "absent/log.csv");
}

TEST_CASE("rows are appended to a log in the layout that another program has saved it in") {
  // The file, what is cut from its end, and what is then added.
  const std::vector<std::array<std::string, 3>> cases = {
      {"step,loss\r\n1,0.5\r\n", "", "2,0.25\r\n"},
      {"step,loss\r1,0.5\r", "", "2,0.25\r"},
      {"step,loss\r\r\n1,0.5", "\r\r\n", "\r\n2,0.25\r\n"},
      {"\xef\xbb\xbf\"step\",\"loss\"\r\n\"1\",\"0.5\"", "", "\r\n2,0.25\r\n"},
      {"step,loss", "", "\n2,0.25\n"},
      {"step,loss\n1,0.5\n", "\n,\n \n\x1a", "2,0.25\n"},
      {"", "\xef\xbb\xbf\r\n", "step,loss\n2,0.25\n"},
      {"Run 7: 5\" wafers,\n\n Step , \"LOSS\"\n1, 0.5\n", "", "2,0.25\n"},
      {"loss,step,,\n0.5,1,,\n", "", "0.25,2,,\n"},
      {",step,note,loss\n0,1,best,0.5\n", "", ",2,,0.25\n"},
      {"step\tloss\n1\t0.5\n", "", "2\t0.25\n"},
      {"sep=;\nstep;loss\n1;0.5\n", "", "2;0.25\n"},
      {"step;loss\n1.000;5,5E-05\n", "", "2;0,25\n"},
      {"step;loss\n0,5;1\n", "", "2;0,25\n"},
      {"step,loss\n1,\"0,5\"\n", "", "2,\"0,25\"\n"},
      {"step,loss\n\"0,1\",1\n", "", "2,0.25\n"},
      {"step;loss\n", "", "2;25e-2\n"},
      {"step;loss\n1;2.303\n", "", "2;25e-2\n"},
      {"step,loss\n1,caf\xe9\n", "", "2,0.25\n"}};
  const Folder folder;
  for (const auto& each : cases) {
    write_file(folder / "log.csv", each[0] + each[1]);
    CsvWriter(folder / "log.csv", {"step", "loss"}, true).add_row({2, 0.25});
    CHECK(read_file(folder / "log.csv") == each[0] + each[2]);
  }

  write_file(folder / "log.csv", "-a;\"b\r\nc\";B;b\n");
  CsvWriter(folder / "log.csv", {"-a", "b\nc", "b", "B"}, true).add_row({-1.25e-7, "x;y", 1.5e300, "1.5"});
  CHECK(read_file(folder / "log.csv").ends_with("\n-125e-9;\"x;y\";1.5;15e299\n"));
  write_file(folder / "log.csv", "loss\n0,5\n");
  CsvWriter(folder / "log.csv", {"loss"}, true).add_row({0.25});
  CHECK(read_file(folder / "log.csv") == "loss\n0,5\n0,25\n");
}

TEST_CASE("a log that cannot be appended to is left alone, and the message names the cause") {
  const std::vector<std::array<std::string, 2>> cases = {
      {"Title\nstep;accuracy\n", "line 2, which starts with \"step\", lacks \"loss\""},
      {"1,0.5\n", "lacks \"step\""},
      {"step,loss\n1,\"a\nb\"\n2,\"cut", "quote on line 4"},
      {"\xff\xfes\0t\0e\0p\0"s, "not UTF-8"}};
  const Folder folder;
  const std::string path = folder / "log.csv";
  for (const auto& each : cases) {
    write_file(path, each[0]);
    CHECK_REFUSED(CsvWriter(path, {"step", "loss"}, true), FileError, path, each[1]);
    CHECK(read_file(path) == each[0]);
  }
  write_file(path, "note\ncaf\xe9\n");
  CHECK_REFUSED(CsvWriter(path, {"note"}, true).add_row({"thé"}), FileError, path, "not UTF-8");
}

TEST_CASE("event files have TensorBoard's records") {
  const Folder folder;
  SummaryWriter writer(folder / "runs/first");
  const StandardError log;
  writer.add_scalar("loss", constant({0.5}), 300);
  writer.add_histogram("weights", constant({1, 2, 2, 5, NAN}), 1, 2);
  writer.add_histogram("nothing", sample({0}), 1);
  CHECK_REFUSED(writer.add_scalar("\xff", 1, 1), ValueError, "UTF-8");
  CHECK(mentions(log.text(), {"1 of the 5 values"}));
  CHECK(writer.path().starts_with(folder / "runs/first/events.out.tfevents."));

  const std::string file = read_file(writer.path());
  // The length 24 and its masked CRC-32C, with which TensorFlow's own event files start.
  CHECK(file.starts_with("\x18\0\0\0\0\0\0\0\xa3\x7f\x4b\x22"s));
  const std::vector<std::string> records = records_of(file);
  REQUIRE(records.size() == 3);
  CHECK(records[0].ends_with("brain.Event:2"));
  CHECK(records[1].substr(9) == "\x10\xac\x02\x2a\x0d\x0a\x0b\x15\0\0\0\x3f\x0a\x04loss"s);
  CHECK(mentions(records[2],
                 {"\x19" + bytes_of({4}), "\x32\x10" + bytes_of({3, 5}), "\x3a\x10" + bytes_of({3, 1}), "weights"}));
}
