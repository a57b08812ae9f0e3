#include "pullback/core/assertions.h"
#include "pullback/core/internal/entry.h"
#include "support/testing.h"

using namespace pullback;
using testing::mentions;

TEST_CASE("an error gives the op, the line and the module, and takes notes") {
  const auto outer = ModuleLabel::make(), middle = ModuleLabel::make(), inner = ModuleLabel::make();
  inner->place(middle, "2");
  middle->place(outer, "head");
  const ModuleScope module(inner.get());
  const SiteScope site({"frobnicate", nullptr});
  ValueError error("it broke.");
  const std::string line = "error_test.cpp:" + std::to_string(__LINE__ - 1);
  error.add_context("A note.");
  CHECK(mentions(error.what(), {"frobnicate (", line + ", in head.2): it broke.\nA note."}));
  CHECK(error.msg() == "it broke.");
  CHECK_REFUSED(PULLBACK_REQUIRE(1 + 1 == 3), Error, "1 + 1 == 3");
}
