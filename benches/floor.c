/*
 * The floor of the benchmark: librbd called directly on a warm connection, at its default settings.
 *
 * Each input line is "OPERATION PREFIX CALLERS EACH MIB". Every caller, on a thread of its own, does
 * the operation to the images PREFIX-CALLER-0 and onwards; the prefix =NAME stands for that one image.
 * The answer is the nanoseconds that it took.
 * Any failure ends the program; "info" fails on another size, and "absent" on an image that exists.
 */
#include <errno.h>
#include <pthread.h>
#include <rbd/librbd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MAX_CALLERS = 64 };

static rados_ioctx_t pool;
static char operation[16], prefix[64];
static int each;
static uint64_t size;

static void check(int code, const char *what) {
  if (code < 0) {
    fprintf(stderr, "floor: %s %s: %s\n", operation, what, strerror(-code));
    _Exit(1);
  }
}

static int ignore_progress(uint64_t done, uint64_t total, void *data) {
  (void)done, (void)total, (void)data;
  return 0;
}

static void set_key(const char *object, const char *key, const char *value) {
  size_t length = strlen(value);
  rados_write_op_t write = rados_create_write_op();
  rados_write_op_omap_set(write, &key, &value, &length, 1);
  check(rados_write_op_operate(write, pool, object, NULL, 0), object);
  rados_release_write_op(write);
}

/* The name is csi-vol-UUID, and is also that of the PV. */
static void create_with_journal(const char *name) {
  int order = 22;
  char id[64], record[128], key[128];
  const char *uuid = name + strlen("csi-vol-");
  rbd_image_t image;
  check(rbd_create2(pool, name, size, RBD_FEATURE_LAYERING, &order), name);
  check(rbd_open_read_only(pool, name, &image, NULL), name);
  check(rbd_get_id(image, id, sizeof id), name);
  check(rbd_close(image), name);
  snprintf(record, sizeof record, "csi.volume.%s", uuid);
  snprintf(key, sizeof key, "csi.volume.%s", name);
  set_key(record, "csi.imagename", name);
  set_key(record, "csi.volname", name);
  set_key(record, "csi.imageid", id);
  set_key("csi.volumes.default", key, uuid);
}

static void operate(const char *name) {
  rbd_image_t image;
  if (!strcmp(operation, "create")) {
    int order = 22;
    check(rbd_create2(pool, name, size, RBD_FEATURE_LAYERING, &order), name);
  } else if (!strcmp(operation, "csi")) {
    create_with_journal(name);
  } else if (!strcmp(operation, "info")) {
    rbd_image_info_t info;
    check(rbd_open_read_only(pool, name, &image, NULL), name);
    check(rbd_stat(image, &info, sizeof info), name);
    check(rbd_close(image), name);
    check(info.size == size ? 0 : -ERANGE, name);
  } else if (!strcmp(operation, "resize")) {
    check(rbd_open(pool, name, &image, NULL), name);
    check(rbd_resize2(image, size, false, ignore_progress, NULL), name);
    check(rbd_close(image), name);
  } else if (!strcmp(operation, "delete")) {
    check(rbd_remove(pool, name), name);
  } else if (!strcmp(operation, "snapshot")) {
    check(rbd_open(pool, name, &image, NULL), name);
    check(rbd_snap_create(image, "s"), name);
    check(rbd_close(image), name);
  } else if (!strcmp(operation, "clone")) {
    char copy[128];
    rbd_image_options_t options;
    snprintf(copy, sizeof copy, "copy-%s", name);
    rbd_image_options_create(&options);
    check(rbd_clone3(pool, name, "s", pool, copy, options), name);
    rbd_image_options_destroy(options);
  } else if (!strcmp(operation, "absent")) {
    check(rbd_open_read_only(pool, name, &image, NULL) == -ENOENT ? 0 : -EEXIST, name);
  } else {
    check(-EINVAL, name);
  }
}

static void *call(void *caller) {
  for (int n = 0; n < each; n++) {
    char name[96];
    snprintf(name, sizeof name, "%s-%d-%d", prefix, (int)(intptr_t)caller, n);
    operate(prefix[0] == '=' ? prefix + 1 : name);
  }
  return NULL;
}

static long long now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000LL + time.tv_nsec;
}

int main(void) {
  rados_t cluster;
  check(rados_create(&cluster, "kube"), "client");
  check(rados_conf_read_file(cluster, NULL), "ceph.conf");
  check(rados_connect(cluster), "connect");
  check(rados_ioctx_create(cluster, "kube", &pool), "pool");

  int callers;
  unsigned mib;
  while (scanf("%15s %63s %d %d %u", operation, prefix, &callers, &each, &mib) == 5) {
    check(callers >= 1 && callers <= MAX_CALLERS ? 0 : -EINVAL, "callers");
    size = (uint64_t)mib << 20;
    pthread_t threads[MAX_CALLERS];
    long long started = now();
    for (intptr_t caller = 1; caller < callers; caller++)
      check(-pthread_create(&threads[caller], NULL, call, (void *)caller), "thread");
    call(NULL);
    for (int caller = 1; caller < callers; caller++)
      check(-pthread_join(threads[caller], NULL), "thread");
    printf("%lld\n", now() - started);
    fflush(stdout);
  }
  _Exit(0);
}
