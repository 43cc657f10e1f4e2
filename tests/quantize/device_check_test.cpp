// The guard's last step, with a stand-in for the GPU.

#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "engine/device.h"
#include "engine/precision_search.h"
#include "support/tensors.h"

namespace tfkiln::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

constexpr std::string_view dense_graph = R"(
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } }
       attr { key: "shape" value { shape { dim { size: -1 } dim { size: 2 } } } } }
node { name: "w" op: "Const" attr { key: "dtype" value { type: DT_FLOAT } }
       attr { key: "value" value { tensor { dtype: DT_FLOAT tensor_shape { dim { size: 2 } dim { size: 2 } }
                                            float_val: [0.3, 1.7, 2.1, 0.9] } } } }
node { name: "y" op: "MatMul" input: "x" input: "w" attr { key: "T" value { type: DT_FLOAT } } }
)";

std::shared_ptr<const tf::FrozenGraph> load_dense() {
  const auto path = std::filesystem::temp_directory_path() / text("tfkiln_dense_{}.pbtxt", getpid());
  std::ofstream(path) << dense_graph;
  auto graph = std::make_shared<const tf::FrozenGraph>(tf::load(path));
  std::filesystem::remove(path);
  return graph;
}

class DeviceCheck : public ::testing::Test {
 protected:
  DeviceCheck() {
    options_.precision = Precision::fp16;
    options_.inputs = {{{"x", batch_}}};
  }

  /// Builds for a device whose results pass through `spoil`, which is told whether the layer is in FP32.
  quantize::Recipe settle(const std::function<float(float, bool)>& spoil) {
    engine::PrecisionSearch search(graph_, options_, /*is_for_gpu=*/true, {});
    const runtime::Runner runner(graph_, engine::open_device("reference", {}));
    const auto device = [&](const quantize::Sample& sample) {
      rows_run_.push_back(sample[0].shape()[0]);
      std::vector<Tensor> outputs = runner.run(sample);
      for (float& value : outputs[0].values<float>()) value = spoil(value, !search.recipe().lifted.empty());
      return outputs;
    };
    for (int engines = 1; !search.confirm(device, device); ++engines) EXPECT_LT(engines, 5);
    return search.recipe();
  }

  std::mt19937 random_{6};
  Tensor batch_ = random_tensor({DType::float32, {1000, 2}}, random_);
  std::shared_ptr<const tf::FrozenGraph> graph_ = load_dense();
  BuildOptions options_;
  std::vector<std::int64_t> rows_run_;
};

TEST_F(DeviceCheck, ADeviceWithinTheBudgetRunsOnlyWhatItHasPlanned) {
  const quantize::Recipe recipe = settle([](float value, bool) { return value * 1.001F; });
  EXPECT_THAT(recipe.lifted, IsEmpty());
  EXPECT_NEAR(recipe.guard.value_or(quantize::GuardResult{}).error, 1e-3, 1e-5);
  EXPECT_THAT(rows_run_, ElementsAre(1000));
}

TEST_F(DeviceCheck, AnErrorThatOnlyTheDeviceMakesIsLifted) {
  const quantize::Recipe recipe =
      settle([](float value, bool is_lifted) { return is_lifted ? value : value * 1.1F; });
  EXPECT_EQ(recipe.lifted.at("y"), quantize::Lift::very_sensitive);
  EXPECT_NEAR(recipe.guard.value_or(quantize::GuardResult{}).unguarded_error, 0.1, 1e-3);
}

TEST_F(DeviceCheck, AnOverflowInALateRowIsFound) {
  batch_.values<float>().back() = 5e4;
  const quantize::Recipe recipe = settle([](float value, bool is_lifted) {
    return is_lifted ? value : static_cast<float>(static_cast<Float16>(value));
  });
  EXPECT_EQ(recipe.lifted.at("y"), quantize::Lift::overflows);
}

TEST_F(DeviceCheck, ABudgetThatNothingMeetsIsAnError) {
  EXPECT_THROW(settle([](float value, bool) { return value * 1.1F; }), InputError);
}

}  // namespace
}  // namespace tfkiln::testing
