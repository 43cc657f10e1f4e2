#include "base/rethrow.h"

#include "base/text.h"

namespace tfkiln {

void rethrow_about(std::string_view subject) {
  const auto extended = [&]<class Kind>(const Kind& error) {
    return Kind(text("{}: {}", subject, error.what()));
  };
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
  }
}

}  // namespace tfkiln
