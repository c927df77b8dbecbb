int dprintf(int, const char *, ...);

/* To stderr, as `adb logcat -v tag` shows it. */
int __android_log_write(int priority, const char *tag, const char *text) {
  return dprintf(2, "%c/%s: %s\n", "??VDIWEF"[priority], tag, text);
}
