#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <tfkiln/tfkiln.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <thread>

namespace tfkiln {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::string_view affine_graph = R"(
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } }
       attr { key: "shape" value { shape { dim { size: -1 } dim { size: 2 } } } } }
node { name: "weight" op: "Const" attr { key: "dtype" value { type: DT_FLOAT } }
       attr { key: "value" value { tensor { dtype: DT_FLOAT tensor_shape { dim { size: 2 } }
                                            float_val: 42 float_val: 137 } } } }
node { name: "scaled" op: "Mul" input: "x" input: "weight" attr { key: "T" value { type: DT_FLOAT } } }
node { name: "y" op: "AddV2" input: "scaled" input: "x" attr { key: "T" value { type: DT_FLOAT } } }
)";

Tensor rows(std::int64_t count, float value) {
  Tensor tensor(DType::float32, {count, 2});
  std::ranges::fill(tensor.values<float>(), value);
  return tensor;
}

std::vector<Shape> planned_shapes(const Engine& engine) {
  std::vector<Shape> shapes;
  for (const std::vector<TensorSpec>& plan : engine.planned_inputs()) shapes.push_back(*plan.at(0).shape);
  return shapes;
}

class EngineTest : public testing::Test {
 public:
  EngineTest() {
    fs::create_directory(folder);
    std::ofstream(model) << affine_graph;
  }
  ~EngineTest() override { fs::remove_all(folder); }

  std::string saved_bytes() const {
    Engine::build(model, {.device = "cpu", .shape = {{"x", {1, 2}}}}).save(file);
    std::ifstream stream(file, std::ios::binary);
    return {std::istreambuf_iterator<char>(stream), {}};
  }

  Engine load_bytes(const std::string& bytes) const {
    fs::remove(file);
    std::ofstream(file, std::ios::binary) << bytes;
    return Engine::load(file, {.device = "cpu"});
  }

  const fs::path folder = fs::temp_directory_path() / ("tfkiln-engine-test-" + std::to_string(::getpid()));
  const std::string model = folder / "model.pbtxt", file = folder / "model.kiln";
};

TEST_F(EngineTest, RunsByName) {
  const Engine engine = Engine::build(model, {.fetch = {"y"}});
  const Tensor y = engine.run({{"x", rows(2, 1)}}).at("y");
  EXPECT_THAT(y.shape(), ElementsAre(2, 2));
  EXPECT_THAT(y.values<float>(), ElementsAre(43, 138, 43, 138));
}

TEST_F(EngineTest, WritesIntoLentMemory) {
  std::array<float, 2> x{1, 2}, y{};
  const auto lend = [](auto& values) {
    return Array{{DType::float32, {1, 2}, {std::shared_ptr<void>(), &values}}};
  };
  const Arrays outputs = Engine::build(model).run({{"x", lend(x)}}, {}, {{"y", lend(y)}});
  EXPECT_THAT(y, ElementsAre(43, 276));
  EXPECT_EQ(outputs.at("y:0").tensor.data(), y.data());
}

TEST_F(EngineTest, ErrorsAreTypedAcrossTheLibraryBoundary) {
  EXPECT_THAT([&] { Engine::build(folder / "absent"); }, ThrowsMessage<FileError>(HasSubstr("absent")));
  EXPECT_THAT([&] { Engine::build(model, {.fetch = {"z"}}); }, ThrowsMessage<ModelError>(HasSubstr("z")));
  EXPECT_THAT([&] { Engine::build(model).run({}); }, ThrowsMessage<InputError>(HasSubstr("x:0")));
  EXPECT_THROW(Engine::build(model, {.device = "cuda:99"}), DeviceError);
}

TEST_F(EngineTest, KeepsOptionsAndShapesThroughEverySave) {
  Engine::build(model, {.precision = Precision::tf32, .shape = {{"x", {{1, 8}, 2}}}}).save(file);
  Engine::load(file, {.plan_ahead = false}).save(file);
  const Engine engine = Engine::load(file, {.device = "reference"});
  EXPECT_EQ(engine.precision(), Precision::tf32);
  EXPECT_THAT(planned_shapes(engine), ElementsAre(Shape{8, 2}, Shape{1, 2}));
  EXPECT_EQ(inspect(file).engine->planned_inputs.size(), 2);
}

TEST_F(EngineTest, SavingIsRepeatable) { EXPECT_EQ(saved_bytes(), saved_bytes()); }

TEST_F(EngineTest, RefusesAFileCutAnywhere) {
  const std::string bytes = saved_bytes();
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    ASSERT_THAT([&] { load_bytes(bytes.substr(0, size)); }, ThrowsMessage<FileError>(HasSubstr(file)))
        << size;
  }
  EXPECT_THROW(load_bytes(bytes + '\0'), FileError);
}

TEST_F(EngineTest, RefusesAFileChangedAnywhere) {
  const std::string bytes = saved_bytes();
  for (std::size_t position = 0; position < bytes.size(); ++position) {
    std::string changed = bytes;
    changed[position] = static_cast<char>(changed[position] ^ (1 << position % 8));
    ASSERT_THAT([&] { load_bytes(changed); }, ThrowsMessage<FileError>(HasSubstr(file))) << position;
  }
}

TEST_F(EngineTest, SaysWhenAFileIsFromALaterRelease) {
  std::string bytes = saved_bytes();
  bytes[8] = 99;
  EXPECT_THAT([&] { load_bytes(bytes); }, ThrowsMessage<FileError>(HasSubstr("format version 99")));
}

TEST_F(EngineTest, ServesManyThreadsWhileItPlansAndSaves) {
  const Engine engine = Engine::build(model);
  std::atomic<int> wrong = 0;
  const auto serve = [&](int id) {
    for (int call = 0; call < 200; ++call) {
      const auto value = static_cast<float>(id * 1000 + call);
      const Tensor y = engine.run({{"x", rows(1 + (id + call) % 6, value)}}).at("y:0");
      wrong += y.values<float>().front() != 43 * value || y.values<float>().back() != 138 * value;
    }
    engine.save(file);
  };
  {
    std::array<std::jthread, 16> threads;
    for (int id = 0; std::jthread& thread : threads) thread = std::jthread(serve, id++);
  }
  EXPECT_EQ(wrong, 0);
  EXPECT_EQ(Engine::load(file).planned_inputs().size(), 6);
}

}  // namespace
}  // namespace tfkiln
