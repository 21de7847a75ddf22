#include "support/store.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/file.h>

#include <fstream>

#include "support/files.h"

namespace offramp {
namespace {

namespace fs = std::filesystem;

class StoreTest : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder_); }

  std::string value(std::string_view key) const {
    const std::optional<Bytes> found = store_.get("test", key);
    return found ? std::string(found->view()) : "(miss)";
  }

  const fs::path folder_ = fs::path(testing::TempDir()) / fmt::format("store-{}", getpid());
  const Store store_ = {folder_, 4000};
};

TEST_F(StoreTest, KeepsTheLatestValueOfEachKey) {
  EXPECT_EQ(value("a"), "(miss)");
  store_.put("test", "a", "one");
  const Bytes held = store_.get("test", "a").value();
  store_.put("test", "a", "two", "a label");
  store_.put("other", "a", "three");
  EXPECT_EQ(value("a"), "two");
  EXPECT_EQ(held.view(), "one");
  EXPECT_EQ(store_.list().at(0).label(), "a label");
}

TEST_F(StoreTest, JoinsPartsOfAnySize) {
  const Store roomy(folder_, 1 << 30);
  const std::vector<std::string> parts = {std::string(3'000'001, 'a'), "", "b",
                                          std::string(9'000'000, 'c')};
  roomy.put("test", "a", std::vector<std::string_view>(parts.begin(), parts.end()));
  EXPECT_TRUE(value("a") == fmt::to_string(fmt::join(parts, "")));
}

TEST_F(StoreTest, EvictsWhatWasUsedLongestAgo) {
  const std::string large(1200, 'x');
  for (const char* key : {"a", "b", "c"}) store_.put("test", key, large);
  value("a");
  store_.put("test", "d", large);
  EXPECT_EQ(value("b"), "(miss)");
  EXPECT_FALSE(store_.put("test", "e", std::string(4000, 'x')));
  for (const char* key : {"a", "c", "d"}) EXPECT_EQ(value(key), large);
}

TEST_F(StoreTest, AnyDamageIsAMiss) {
  store_.put("test", "a", "value", "label");
  const fs::path path = store_.list().at(0).path;
  const std::string whole(map_file(path).view());
  for (std::size_t index = 0; index < whole.size(); ++index) {
    std::string flipped = whole;
    flipped[index] = static_cast<char>(~flipped[index]);
    for (const std::string& damaged : {flipped, whole.substr(0, index)}) {
      std::ofstream(path) << damaged;
      EXPECT_EQ(value("a"), "(miss)") << index;
    }
  }
  store_.put("test", "b", "of another key");
  fs::rename(store_.list().at(0).path, path);
  EXPECT_EQ(value("a"), "(miss)");
}

TEST_F(StoreTest, ClearsOnlyItsEntriesAndTheDraftsOfDeadWriters) {
  store_.put("test", "a", "value");
  const std::string entry = store_.list().at(0).path.filename();
  const std::vector<std::string> kept = {"notes.offramp", "video.mp4.00000000.part",
                                         entry + ".copy", entry + ".11111111.part"};
  for (const std::string& name : kept) std::ofstream(folder_ / name) << "theirs";
  std::ofstream(folder_ / (entry + ".22222222.part")) << "abandoned";
  const Descriptor writer(open((folder_ / kept.back()).c_str(), O_WRONLY));
  ASSERT_EQ(flock(writer.get(), LOCK_EX), 0);

  store_.clear();
  std::vector<std::string> left;
  for (const auto& file : fs::directory_iterator(folder_)) left.push_back(file.path().filename());
  EXPECT_THAT(left, testing::UnorderedElementsAreArray(kept));
}

}  // namespace
}  // namespace offramp
