// Every option of Mosquitto 2.0 and 2.1, grouped by what it applies to. An option that is not listed stops the import.

/** Options that restrict or isolate clients in ways that a hubctl config cannot. A listener with one is left out. */
const UNMATCHED_OF_LISTENER = [
  ...['mount_point', 'bind_interface', 'psk_hint', 'plugin_use', 'websockets_origin'],
  ...['enable_proxy_protocol', 'proxy_protocol_v2_require_tls'],
  ...['ciphers', 'ciphers_tls1.3', 'tls_engine', 'tls_engine_kpass_sha1', 'tls_keyform'],
]
const PLUGINS = ['plugin', 'auth_plugin']
/** These apply to every listener. */
export const GLOBAL_LOGIN_OPTIONS = new Set(['global_plugin', 'plugin_load', 'clientid_prefixes'])
/** These apply to every listener too, unless `per_listener_settings` is on. */
export const LOGIN_OPTIONS = new Set(['allow_anonymous', 'password_file', 'acl_file', ...PLUGINS])
export const UNMATCHED = [...UNMATCHED_OF_LISTENER, ...PLUGINS, ...GLOBAL_LOGIN_OPTIONS]

export const LISTENER_OPTIONS = new Set([
  ...['listener', 'port', 'bind_address', 'protocol', 'socket_domain', 'accept_protocol_versions'],
  ...['certfile', 'keyfile', 'cafile', 'capath', 'crlfile', 'tls_version', 'require_certificate'],
  ...['use_identity_as_username', 'use_subject_as_username', 'use_username_as_clientid', 'listener_allow_anonymous'],
  ...UNMATCHED_OF_LISTENER,
])

const OF_BRIDGES = [
  ...['connection', 'address', 'addresses', 'topic', 'clientid', 'username', 'password', 'cleansession', 'threshold'],
  ...['idle_timeout', 'keepalive_interval', 'restart_timeout', 'round_robin', 'start_type', 'try_private'],
  ...['notifications', 'notifications_local_only', 'notification_topic'],
]
const OF_THE_PROCESS = [
  ...['user', 'pid_file', 'include_dir', 'connection_messages', 'sys_interval', 'set_tcp_nodelay', 'http_dir'],
  ...['persistence', 'persistence_file', 'persistence_location', 'retained_persistence', 'dhparamfile'],
  ...['autosave_interval', 'autosave_on_changes', 'packet_buffer_size', 'enable_control_api'],
  ...['websockets_log_level', 'websockets_headers_size'],
]
const OF_DELIVERY = [
  ...['allow_duplicate_messages', 'upgrade_outgoing_qos', 'queue_qos0_messages', 'retry_interval'],
  ...['persistent_client_expiration', 'retain_expiry_interval', 'retain_available', 'check_retain_source'],
  // A client may choose any id, so these keep nobody out.
  ...['allow_zero_length_clientid', 'auto_id_prefix', 'listener_auto_id_prefix'],
]
const LIMITS = [
  ...['max_connections', 'global_max_clients', 'global_max_connections', 'memory_limit', 'max_keepalive'],
  ...['max_inflight_bytes', 'max_inflight_messages', 'max_queued_bytes', 'max_queued_messages', 'max_packet_size'],
  ...['message_size_limit', 'max_qos', 'maximum_qos', 'max_topic_alias', 'max_topic_alias_broker'],
]
/** Each only loosens a check, or has no effect without an option that leaves its listener out. */
const DEPENDENT = ['disable_client_cert_date_checks', 'psk_file', 'auth_plugin_deny_special_chars']
const NO_ACCESS_RULE = new Set([...OF_BRIDGES, ...OF_THE_PROCESS, ...OF_DELIVERY, ...LIMITS, ...DEPENDENT])

/** Whether the option has no effect on who may connect, or on which topics they may use. */
export const isNoAccessRule = (name: string): boolean =>
  NO_ACCESS_RULE.has(name) || /^(bridge|remote|local|log|plugin_opt|auth_opt)_/.test(name)
