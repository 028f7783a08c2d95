// Only librados' C++ interface lists an object's watchers. librbd does it only for an open image.

#include <cerrno>
#include <exception>
#include <list>

#include <rados/librados.hpp>

using Visit = void (*)(void *data, const char *address, int64_t client_id, uint64_t cookie);

// Returns zero, or a negated errno.
extern "C" int rbd_sidecar_list_watchers(rados_ioctx_t raw, const char *object, Visit visit, void *data) noexcept {
  try {
    librados::IoCtx io;
    librados::IoCtx::from_rados_ioctx_t(raw, io);
    std::list<obj_watch_t> watchers;
    const int code = io.list_watchers(object, &watchers);
    for (const obj_watch_t &watcher : watchers) {
      visit(data, watcher.addr, watcher.watcher_id, watcher.cookie);
    }
    return code;
  } catch (const std::exception &) {
    return -ENOMEM;
  }
}
