#include "base/rethrow.h"

#include <new>

#include "base/text.h"

namespace tfkiln {

void rethrow_about(std::string_view subject) {
  const auto extended = [&]<class Kind>(const Kind& error) {
    return Kind(text("{}: {}", subject, error.what()));
  };
  constexpr const char* too_large = "it needs more memory than there is";
  try {
    throw;
  } catch (const UnsupportedError& error) {
    throw extended(error);
  } catch (const ModelError& error) {
    throw extended(error);
  } catch (const FileError& error) {
    throw extended(error);
  } catch (const InputError& error) {
    throw extended(error);
  } catch (const DeviceError& error) {
    throw extended(error);
  } catch (const Error& error) {
    throw extended(error);
  } catch (const std::bad_alloc&) {
    throw extended(InputError(too_large));
  } catch (const std::length_error&) {
    throw extended(InputError(too_large));
  }
}

}  // namespace tfkiln
