#include "cli/npz.h"

#include <zip.h>

#include <list>
#include <memory>

#include "base/file.h"
#include "base/pages.h"
#include "base/text.h"
#include "cli/npy.h"

namespace tfkiln::cli {
namespace {

constexpr std::string_view npy_suffix = ".npy";

using Source = std::unique_ptr<zip_source_t, decltype(&zip_source_free)>;
using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

Source source_of(std::string_view bytes) {
  Source source(zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr), zip_source_free);
  if (!source) throw std::bad_alloc();
  return source;
}

Archive open_archive(const Source& source, int flags) {
  Archive archive(zip_open_from_source(source.get(), flags, nullptr), zip_discard);
  if (!archive) fail("it is cut short or damaged");
  zip_source_keep(source.get());  // The archive has taken over one reference.
  return archive;
}

/// Reads to the end, where libzip checks the CRC, and does not trust the stated size.
std::string read_entry(zip_t* archive, zip_uint64_t index) {
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(zip_fopen_index(archive, index, 0),
                                                                zip_fclose);
  if (!file) fail("{}", zip_strerror(archive));
  std::string bytes;
  std::string chunk(std::size_t{1} << 18, '\0');
  while (const zip_int64_t count = zip_fread(file.get(), chunk.data(), chunk.size())) {
    if (count < 0) fail("it is damaged ({})", zip_file_strerror(file.get()));
    if (bytes.size() + count > bytes.capacity()) check_fits_in_memory(2 * bytes.capacity());
    bytes.append(chunk, 0, count);
  }
  return bytes;
}

Tensors decode_npz(std::string_view bytes) {
  const Source source = source_of(bytes);
  const Archive archive = open_archive(source, ZIP_RDONLY);
  Tensors arrays;
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    const char* name = zip_get_name(archive.get(), index, 0);
    if (!name) fail("{}", zip_strerror(archive.get()));
    std::string_view key = name;
    if (key.ends_with('/') || key.starts_with("__MACOSX/")) continue;
    if (key.ends_with(npy_suffix)) key.remove_suffix(npy_suffix.size());
    try {
      if (!arrays.emplace(key, decode_npy(read_entry(archive.get(), index))).second) fail("it comes twice");
    } catch (const Error& error) {
      fail("the array \"{}\": {}", key, error.what());
    }
  }
  return arrays;
}

std::string encode_array(const std::string& key, const Tensor& tensor) {
  try {
    return encode_npy(tensor);
  } catch (const Error& error) {
    fail("the array \"{0}\": {1}; write it whole with --output-file {0}=PATH", key, error.what());
  }
}

std::string contents_of(const Source& source) {
  zip_stat_t status{};
  const bool is_open = zip_source_stat(source.get(), &status) == 0 && zip_source_open(source.get()) == 0;
  std::string bytes(is_open ? status.size : 0, '\0');
  if (!is_open || zip_source_read(source.get(), bytes.data(), bytes.size()) != std::ssize(bytes)) {
    fail("{}", zip_error_strerror(zip_source_error(source.get())));
  }
  zip_source_close(source.get());
  return bytes;
}

std::string encode_npz(const Tensors& arrays) {
  // libzip writes nothing at all for an archive with no entries.
  if (arrays.empty()) return std::string("PK\x05\x06").append(18, '\0');
  std::list<std::string> entries;  // They are read when the archive is closed.
  const Source target = source_of({});
  Archive archive = open_archive(target, ZIP_TRUNCATE);
  for (const auto& [key, tensor] : arrays) {
    const Source entry = source_of(entries.emplace_back(encode_array(key, tensor)));
    const std::string name = key + std::string(npy_suffix);
    const zip_int64_t index = zip_file_add(archive.get(), name.c_str(), entry.get(), ZIP_FL_ENC_GUESS);
    if (index < 0) fail("{}", zip_strerror(archive.get()));
    zip_source_keep(entry.get());
    zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0);
  }
  if (zip_close(archive.get()) != 0) fail("{}", zip_strerror(archive.get()));
  [[maybe_unused]] const zip_t* freed_by_closing = archive.release();
  entries.clear();
  return contents_of(target);
}

}  // namespace

Tensors read_arrays(const std::string& path) {
  const Tensor file = read_data_file(path);
  const std::string_view bytes = bytes_of(file);
  try {
    if (is_npy(bytes)) return {{"", decode_npy(bytes)}};
    if (bytes.starts_with("PK")) return decode_npz(bytes);
    if (bytes.empty()) fail("it is empty");
    fail("it is neither .npz nor .npy; make one with numpy.savez");
  } catch (const Error& error) {
    fail<FileError>("cannot read {}: {}", path, error.what());
  } catch (const std::bad_alloc&) {
    fail<FileError>("cannot read {}: its arrays do not fit in memory", path);
  }
}

std::string encode_arrays(const std::string& path, const Tensors& arrays) {
  try {
    if (!path.ends_with(npy_suffix)) return encode_npz(arrays);
    if (arrays.size() != 1)
      fail("an .npy file holds one array, and there are {}; name it .npz", arrays.size());
    return encode_array(arrays.begin()->first, arrays.begin()->second);
  } catch (const Error& error) {
    fail<FileError>("cannot write {}: {}", path, error.what());
  }
}

}  // namespace tfkiln::cli
