#include "tf/output_names.h"

#include <array>
#include <map>
#include <sstream>
#include <utility>

namespace tfkiln::tf {
namespace {

/// Ops, and the output groups that they share. "name*attribute" gives the count of a group that is not last.
constexpr auto rows = std::to_array<std::pair<const char*, const char*>>({
    {"ApproxTopK TopK TopKV2", "values indices"},
    {"BlockLSTM BlockLSTMV2 LSTMBlockCell", "i cs f o ci co h"},
    {"BroadcastGradientArgs", "r0 r1"},
    {"CTCBeamSearchDecoder",
     "decoded_indices*top_paths decoded_values*top_paths decoded_shape*top_paths log_probability"},
    {"CTCGreedyDecoder", "decoded_indices decoded_values decoded_shape log_probability"},
    {"CTCLoss CTCLossV2", "loss gradient"},
    {"CombinedNonMaxSuppression", "nmsed_boxes nmsed_scores nmsed_classes valid_detections"},
    {"CudnnRNN", "output output_h output_c reserve_space"},
    {"CudnnRNNV2 CudnnRNNV3", "output output_h output_c reserve_space host_reserved"},
    {"DecodeProtoV2", "sizes values"},
    {"DecodeWav", "audio sample_rate"},
    {"DenseCountSparseOutput RaggedCountSparseOutput SparseCountSparseOutput",
     "output_indices output_values output_dense_shape"},
    {"DenseToDenseSetOperation DenseToSparseSetOperation SparseToSparseSetOperation",
     "result_indices result_values result_shape"},
    {"DeserializeManySparse DeserializeSparse", "sparse_indices sparse_values sparse_shape"},
    {"Eig SelfAdjointEigV2", "e v"},
    {"FractionalAvgPool FractionalMaxPool", "output row_pooling_sequence col_pooling_sequence"},
    {"FusedBatchNorm FusedBatchNormV2", "y batch_mean batch_variance reserve_space_1 reserve_space_2"},
    {"FusedBatchNormV3 _FusedBatchNormEx",
     "y batch_mean batch_variance reserve_space_1 reserve_space_2 reserve_space_3"},
    {"GRUBlockCell", "r u c h"},
    {"GenerateBoundingBoxProposals", "rois roi_probabilities"},
    {"IsotonicRegression", "output segments"},
    {"ListDiff", "out idx"},
    {"LogMatrixDeterminant", "sign log_abs_determinant"},
    {"LookupTableExport LookupTableExportV2", "keys values"},
    {"Lu", "lu p"},
    {"MaxPoolWithArgmax", "output argmax"},
    {"Merge RefMerge", "output value_index"},
    {"NearestNeighbors", "nearest_center_indices nearest_center_distances"},
    {"NonMaxSuppressionV4", "selected_indices valid_outputs"},
    {"NonMaxSuppressionV5", "selected_indices selected_scores valid_outputs"},
    {"ParseExample", "sparse_indices*Nsparse sparse_values*sparse_types sparse_shapes*Nsparse dense_values"},
    {"ParseExampleV2",
     "sparse_indices*num_sparse sparse_values*sparse_types sparse_shapes*num_sparse dense_values*Tdense "
     "ragged_values*ragged_value_types ragged_row_splits"},
    {"ParseSequenceExample",
     "context_sparse_indices*Ncontext_sparse context_sparse_values*context_sparse_types "
     "context_sparse_shapes*Ncontext_sparse context_dense_values*Tcontext_dense "
     "feature_list_sparse_indices*Nfeature_list_sparse feature_list_sparse_values*feature_list_sparse_types "
     "feature_list_sparse_shapes*Nfeature_list_sparse feature_list_dense_values*feature_list_dense_types "
     "feature_list_dense_lengths"},
    {"ParseSequenceExampleV2",
     "context_sparse_indices*Ncontext_sparse context_sparse_values*context_sparse_types "
     "context_sparse_shapes*Ncontext_sparse context_dense_values*Tcontext_dense "
     "context_ragged_values*context_ragged_value_types context_ragged_row_splits*context_ragged_split_types "
     "feature_list_sparse_indices*Nfeature_list_sparse feature_list_sparse_values*feature_list_sparse_types "
     "feature_list_sparse_shapes*Nfeature_list_sparse feature_list_dense_values*feature_list_dense_types "
     "feature_list_dense_lengths*Nfeature_list_dense "
     "feature_list_ragged_values*feature_list_ragged_value_types "
     "feature_list_ragged_outer_splits*feature_list_ragged_split_types feature_list_ragged_inner_splits"},
    {"ParseSingleExample",
     "sparse_indices*num_sparse sparse_values*sparse_types sparse_shapes*num_sparse dense_values"},
    {"ParseSingleSequenceExample",
     "context_sparse_indices*Ncontext_sparse context_sparse_values*context_sparse_types "
     "context_sparse_shapes*Ncontext_sparse context_dense_values*Tcontext_dense "
     "feature_list_sparse_indices*Nfeature_list_sparse feature_list_sparse_values*feature_list_sparse_types "
     "feature_list_sparse_shapes*Nfeature_list_sparse feature_list_dense_values"},
    {"Qr", "q r"},
    {"QuantizeDownAndShrinkRange QuantizeV2 Requantize RequantizePerChannel", "output output_min output_max"},
    {"RaggedCross", "output_values output_row_splits"},
    {"RaggedFillEmptyRows", "output_value_rowids output_values empty_row_indicator reverse_index_map"},
    {"RaggedGather", "output_nested_splits*OUTPUT_RAGGED_RANK output_dense_values"},
    {"RaggedRange", "rt_nested_splits rt_dense_values"},
    {"RaggedTensorFromVariant", "output_nested_splits*output_ragged_rank output_dense_values"},
    {"RaggedTensorToSparse", "sparse_indices sparse_values sparse_dense_shape"},
    {"RefSwitch Switch", "output_false output_true"},
    {"RequantizationRange RequantizationRangePerChannel", "output_min output_max"},
    {"SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits", "loss backprop"},
    {"SparseAdd", "sum_indices sum_values sum_shape"},
    {"SparseConcat SparseCross SparseCrossHashed SparseCrossV2 SparseReduceMaxSparse SparseReduceSumSparse "
     "SparseSlice",
     "output_indices output_values output_shape"},
    {"SparseFillEmptyRows", "output_indices output_values empty_row_indicator reverse_index_map"},
    {"SparseReorder SparseSparseMaximum SparseSparseMinimum", "output_indices output_values"},
    {"SparseReshape", "output_indices output_shape"},
    {"SparseSplit", "output_indices*num_split output_values*num_split output_shape"},
    {"StatelessRandomGetKeyCounter", "key counter"},
    {"StatelessRandomGetKeyCounterAlg", "key counter alg"},
    {"StringNGrams", "ngrams ngrams_splits"},
    {"StringSplit StringSplitV2", "indices values shape"},
    {"Svd", "s u v"},
    {"TensorArrayConcat TensorArrayConcatV2 TensorArrayConcatV3", "value lengths"},
    {"TensorArrayV3", "handle flow"},
    {"TensorListConcat TensorListConcatV2", "tensor lengths"},
    {"TensorListPopBack", "output_handle tensor"},
    {"TopKUnique TopKWithUnique", "topk topk_indices"},
    {"UnicodeDecode", "row_splits char_values"},
    {"UnicodeDecodeWithOffsets", "row_splits char_values char_to_byte_starts"},
    {"Unique UniqueV2", "y idx"},
    {"UniqueWithCounts UniqueWithCountsV2", "y idx count"},
});

using Table = std::map<std::string, std::vector<Group>, std::less<>>;

Table make_table() {
  Table table;
  for (const auto& [ops, outputs] : rows) {
    std::vector<Group> groups;
    std::string word;
    for (std::istringstream words(outputs); words >> word;) {
      const std::size_t star = word.find('*');
      groups.push_back({word.substr(0, star), star == std::string::npos ? "" : word.substr(star + 1)});
    }
    for (std::istringstream words(ops); words >> word;) table[word] = groups;
  }
  return table;
}

}  // namespace

std::vector<Group> output_groups(std::string_view op) {
  static const Table table = make_table();
  const auto found = table.find(op);
  return found == table.end() ? std::vector<Group>{} : found->second;
}

}  // namespace tfkiln::tf
