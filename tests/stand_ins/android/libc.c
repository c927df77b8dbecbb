/* What bionic has and glibc lacks. The process's own glibc provides the rest. */
char *getenv(const char *), *strcpy(char *, const char *);
unsigned long strlen(const char *);

/* A property is the environment variable of its name. */
int __system_property_get(const char *name, char *value) {
  const char *found = getenv(name);
  return (int)strlen(strcpy(value, found ? found : ""));
}
